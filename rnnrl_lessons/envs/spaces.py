"""Between an environment's spaces and the flat arrays that buffers and networks hold."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_MOST_JOINT_ACTIONS = 1024
LARGEST = float(np.finfo(np.float32).max)  # the networks work in float32


class Observations:
    """Turns observations of one space into arrays, in two stages.

    `pack` gives the compact form that replay stores, in the observation's own dtype. (The
    parts of a Dict or Tuple may differ in dtype, so their bytes are laid end to end.) `flatten`
    gives the floats that `gymnasium.spaces.flatten` would, for a whole batch at once.

    Attributes:
        size: The length of a flattened observation.
        dtype: Of a flattened observation: float32, unless that would round a Box's numbers.
        continuous: `[size]`, true on the entries that come from a Box.
        images: The place in a flattened observation, and the space, of each image.
        packed_space: The shape and dtype of a packed observation.
    """

    def __init__(self, space: spaces.Space, quirks: tuple[str, ...] = ()) -> None:
        self.space, image_axes = space, 3 if "flat_stacks" in quirks else 4
        self.leaves = list(_leaves(space, ()))
        self.images: list[tuple[slice, Any]] = []
        self.size, sizes = 0, []
        for path, leaf in self.leaves:
            if not isinstance(leaf, spaces.Space) or not _flattens(leaf):
                raise ValueError(
                    f"{_name(path)} is {leaf}, which does not flatten to a fixed size. Use "
                    "Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict. Drop "
                    "the part with FilterObservation, or for MiniGrid with its ImgObsWrapper."
                )
            size = spaces.flatdim(leaf)
            if _is_image(leaf) and len(leaf.shape or ()) <= image_axes:
                self.images.append((slice(self.size, self.size + size), leaf))
            sizes.append(size)
            self.size += size
        self.continuous = np.repeat([isinstance(x, spaces.Box) for _, x in self.leaves], sizes)
        boxes = [leaf.dtype for _, leaf in self.leaves if isinstance(leaf, spaces.Box)]
        self.dtype = np.result_type(np.float32, *([] if "float32" in quirks else boxes))
        self._box = (space.shape, space.dtype) if isinstance(space, spaces.Box) else None
        self._values = range(0)
        if isinstance(space, spaces.Discrete):
            self._values = range(int(space.start), int(space.start) + int(space.n))
        self._stored = [_stored_as(leaf) for _, leaf in self.leaves]
        length, dtype = self._stored[0]
        if len(self.leaves) > 1:
            length, dtype = sum(n * kind.itemsize for n, kind in self._stored), np.dtype(np.uint8)
        self.packed_space = spaces.Box(0, 1, (length,), dtype.type)  # its bounds are not used

    def pack(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Check one observation, or a vector environment's batch, and copy it: `[*batch, P]`."""
        if not batch and self._is_finite_box(observation):
            return observation.flatten()
        whole = not batch and isinstance(observation, int | np.integer)
        if whole and int(observation) in self._values:
            return np.array([observation], self.space.dtype)
        parts = [_pack_leaf(observation, path, leaf, batch) for path, leaf in self.leaves]
        return parts[0] if len(parts) == 1 else np.hstack([p.view(np.uint8) for p in parts])

    def _is_finite_box(self, value: Any) -> bool:
        """The usual case, which needs no more checks: a finite array, just as a Box declares."""
        return (
            type(value) is np.ndarray
            and (value.shape, value.dtype) == self._box
            and np.count_nonzero(np.isfinite(value)) == value.size
            and (value.itemsize <= 4 or abs(value).max(initial=0) <= LARGEST)
        )

    def means_the_same(self, space: spaces.Space) -> bool:
        """Whether `space` differs from ours in no more than bounds and the order of its keys."""
        ours, theirs = dict(self.leaves), dict(_leaves(space, ()))
        return ours.keys() == theirs.keys() and all(
            _without_bounds(leaf) == _without_bounds(theirs[path]) for path, leaf in ours.items()
        )

    def flatten(self, packed: np.ndarray) -> np.ndarray:
        """`[..., P]` to `[..., size]`, with discrete values one-hot."""
        if len(self.leaves) == 1:
            return _flatten_leaf(packed, self.leaves[0][1], self.dtype)
        parts, at = [], 0
        for (_, leaf), (length, dtype) in zip(self.leaves, self._stored):
            raw = packed[..., at : (at := at + length * dtype.itemsize)]
            parts.append(_flatten_leaf(np.ascontiguousarray(raw).view(dtype), leaf, self.dtype))
        return np.concatenate(parts, axis=-1)


class Actions:
    """Turns an agent's actions into the environment's, and into inputs for the next step.

    An agent's action is an index from 0 for Discrete, a vector of such indices for
    MultiDiscrete and MultiBinary, and for a Box a vector where -1 and 1 stand for the bounds.

    Args:
        joint: Number all combinations of a MultiDiscrete or MultiBinary action, so that the
            agent's action is one index. An agent with one Q-value per action needs this.

    Attributes:
        choices: How many values each part of a discrete action has; empty for a Box.
        parts: The same for the environment's action, whose parts `joint` merges into one.
        shape: Of one action of the agent.
        size: The length of an encoded action.
    """

    def __init__(self, space: Any, joint: bool = False) -> None:
        self.space, self.discrete = space, isinstance(space, _DISCRETE)
        self.choices: list[int] = []
        self.shape: tuple[int, ...]
        if self.discrete:
            self.parts, self.start = choices_of(space)
            self.choices = [math.prod(self.parts.tolist())] if joint else self.parts.tolist()
            if len(self.parts) > 1 and joint and self.choices[0] > _MOST_JOINT_ACTIONS:
                raise ValueError(
                    f"{space} has {self.choices[0]} combinations, too many for one Q-value each "
                    f"(at most {_MOST_JOINT_ACTIONS}). Use ppo."
                )
            self.shape = () if len(self.choices) == 1 else (len(self.choices),)
            self.size = sum(self.choices)
        elif isinstance(space, spaces.Box) and space.dtype.kind == "f":  # type: ignore[union-attr]
            self.low, self.high = space.low.ravel(), space.high.ravel()
            finite = np.isfinite(self.low) & np.isfinite(self.high)
            low, high = np.where(finite, self.low, -1), np.where(finite, self.high, 1)
            self.bounded = bool(finite.all())
            self.middle, self.half = low / 2 + high / 2, high / 2 - low / 2
            self.size = len(low)
            self.shape = (self.size,)
        else:
            raise ValueError(
                f"No algorithm here takes the action space {space}. Wrap the environment so that "
                "it is Discrete, MultiDiscrete or MultiBinary (ppo, drqn, sac) or a Box of floats "
                "(ppo, sac, td3)."
            )

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """`[B, *shape]` to `B` members of the action space."""
        if not self.discrete:
            values = (self.middle + self.half * actions).clip(self.low, self.high)
        elif len(self.parts) > len(self.choices):
            values = np.stack(np.unravel_index(actions, self.parts), axis=-1) + self.start
        else:
            values = actions + self.start
        return values.astype(self.space.dtype).reshape(len(actions), *self.space.shape)

    def from_env(self, given: Any, place: str) -> np.ndarray:
        """The reverse, for `B` actions that are checked. An error names the `place` of one."""
        values = np.full((len(given), math.prod(self.space.shape)), np.nan)
        for i, action in enumerate(given):
            with suppress(TypeError, ValueError):  # the row stays NaN, and is refused below
                values[i] = np.reshape(action, values.shape[1])
        if self.discrete:
            nearest = values.round().clip(self.start, self.start + self.parts - 1)
        else:
            nearest = values.clip(self.low, self.high).clip(-LARGEST, LARGEST)
        for i in (~np.isclose(values, nearest, atol=1e-5)).nonzero()[0].tolist():
            raise ValueError(
                f"In {place} {i}: the action {given[i]!r} is not in {self.space}. Give it in the "
                "environment's own units, and clip it to the bounds."
            )
        if not self.discrete:
            return ((nearest - self.middle) / np.where(self.half, self.half, 1)).astype(np.float32)
        indices = (nearest - self.start).astype(np.int64)
        return indices if self.shape else np.ravel_multi_index(tuple(indices.T), tuple(self.parts))

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """`[..., *shape]` to `[..., size]`: one-hot, or clipped as the environment saw it."""
        if self.discrete:
            return _one_hot(actions if self.shape else actions[..., None], self.choices)
        return actions.clip(-1, 1) if self.bounded else actions


def spaces_of(env: Any) -> tuple[spaces.Space, spaces.Space]:
    """The observations and actions of one environment, also if `env` is a vector of them."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def _leaves(space: Any, path: tuple) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _without_bounds(leaf: Any) -> Any:
    return (leaf.shape, leaf.dtype) if isinstance(leaf, spaces.Box) else leaf


def _flattens(leaf: spaces.Space) -> bool:
    try:
        return leaf.is_np_flattenable
    except NotImplementedError:
        return False


def _name(path: tuple) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _is_image(leaf: Any) -> bool:
    """A Box with three axes, a stack of those, or a grey picture of bytes, at least 5 by 5."""
    if not isinstance(leaf, spaces.Box):
        return False
    picture = len(leaf.shape) in (3, 4) or (len(leaf.shape) == 2 and leaf.dtype == np.uint8)
    return picture and sorted(leaf.shape[-3:])[-2] >= 5


def choices_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """How many values each part of a discrete space has, and the first of them."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(math.prod(space.shape), 2), np.zeros(1, np.int64)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).astype(np.int64), np.ravel(space.start).astype(np.int64)


def _stored_as(leaf: Any) -> tuple[int, np.dtype]:
    if isinstance(leaf, (spaces.Box, *_DISCRETE)):
        return math.prod(leaf.shape or ()), np.dtype(leaf.dtype)
    return spaces.flatdim(leaf), np.dtype(np.float32)


def _pack_leaf(value: Any, path: tuple, leaf: Any, batch: tuple[int, ...]) -> np.ndarray:
    try:
        for key in path:
            value = value[key]
    except (KeyError, IndexError, TypeError):
        raise ValueError(
            f"The environment gave no {_name(path)}, which its observation_space declares."
        ) from None
    if not isinstance(leaf, (spaces.Box, *_DISCRETE)):
        flat = [spaces.flatten(leaf, x) for x in value] if batch else spaces.flatten(leaf, value)
        return np.array(flat, np.float32)
    array, shape = np.asarray(value), batch + (leaf.shape or ())
    if array.shape != shape or array.dtype.kind not in "fiub":
        raise ValueError(
            f"The environment gave an {_name(path)} of shape {array.shape} ({array.dtype}), but "
            f"its observation_space declares {shape} ({leaf.dtype}). Make them agree."
        )
    largest = float(np.finfo(np.float16).max) if leaf.dtype == np.float16 else LARGEST
    if array.dtype.kind == "f" and not float(abs(array).max(initial=0)) <= largest:
        raise ValueError(
            f"The environment gave NaN or infinity in its {_name(path)}, or a number beyond "
            f"{largest:.1e}. Look for a division by zero or a simulation that blew up."
        )
    with np.errstate(invalid="ignore"):
        given, array = array, array.astype(leaf.dtype, "C")  # a copy: it may be reused
    if leaf.dtype.kind != "f" and given.dtype != leaf.dtype and (lost := given != array).any():
        raise ValueError(
            f"The environment gave {given[lost].flat[0]:g} in its {_name(path)}, which is not in "
            f"{leaf}: {leaf.dtype} cannot hold it. If a wrapper rescales the observation, give it "
            "an observation_space of float32."
        )
    array = array.reshape(*batch, -1)
    if not isinstance(leaf, spaces.Box):
        counts, start = choices_of(leaf)
        if ((array < start) | (array >= start + counts)).any():
            raise ValueError(
                f"The environment gave {_name(path)} = {value}, which is not in {leaf}."
            )
    return array


def _flatten_leaf(values: np.ndarray, leaf: Any, dtype: np.dtype) -> np.ndarray:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts, start = choices_of(leaf)
        return _one_hot(values - start, counts.tolist())
    return values.astype(dtype)


def _one_hot(indices: np.ndarray, counts: list[int]) -> np.ndarray:
    """`[..., len(counts)]` to `[..., sum(counts)]`."""
    parts = [indices[..., i, None] == np.arange(count) for i, count in enumerate(counts)]
    return np.concatenate(parts, axis=-1, dtype=np.float32)
