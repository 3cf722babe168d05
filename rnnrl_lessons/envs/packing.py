"""All that an agent takes from an environment at one step: the observation, and parts of `info`.

Those parts are packed behind the observation, so buffers store them without knowing of them.
"""

from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np

from rnnrl_lessons.envs.batches import column, naming
from rnnrl_lessons.envs.spaces import LARGEST, Observations, spaces_of


class Packer:
    """Packs an observation, then the critic's extra inputs, then the forbidden actions.

    Args:
        actions: The agent's `Actions`, if there is an agent.
        mask_key, critic_key: The keys of `info` that hold them, if they are wanted.

    Attributes:
        critic_size, mask_size: How many numbers each adds.
        mask_is_observed: The observation is a Dict with the mask's key, in case `info` lacks it.
        packed_space: The shape and dtype of the whole.
    """

    def __init__(
        self,
        observations: Observations,
        actions: Any = None,
        mask_key: str | None = None,
        critic_key: str | None = None,
        critic_size: int = 0,
    ) -> None:
        self.observations, self.mask_key, self.critic_key = observations, mask_key, critic_key
        self.actions = actions
        if mask_key and not self.actions.discrete:
            raise ValueError(f"action_mask needs discrete actions, got {self.actions.space}.")
        self.critic_size, self.mask_size = critic_size, self.actions.size if mask_key else 0
        space = observations.space
        self.mask_is_observed = isinstance(space, gym.spaces.Dict) and mask_key in space.spaces
        self.packed_space = alone = observations.packed_space
        self._bytes = np.zeros(alone.shape, alone.dtype).nbytes
        if mask_key or critic_key:
            length = self._bytes + 8 * critic_size + self.mask_size
            self.packed_space = gym.spaces.Box(0, 1, (length,), np.uint8)

    def check(self, env: Any) -> None:
        """Refuse an environment that the agent cannot play. Observation bounds may differ."""
        seen, taken = spaces_of(env)
        actions = self.actions.space if self.actions else taken
        if self.observations.means_the_same(seen) and taken == actions:
            return
        raise ValueError(
            f"The agent was made for observations {self.observations.space} and actions {actions}, "
            f"but this environment has {seen} and {taken}. Wrap it so "
            "that they agree, or train a new agent."
        )

    def pack(
        self, observation: Any, info: Any, terminated: bool = False, playing: bool = False
    ) -> np.ndarray:
        """`[P]`. After termination `info` is not read, and when `playing` only its mask is."""
        packed = self.observations.pack(observation)
        if not (self.mask_key or self.critic_key):
            return packed
        return self._with_info(packed, observation, info, np.asarray(not terminated), playing)

    def pack_batch(
        self,
        observations: Any,
        info: Any,
        terminated: np.ndarray,
        playing: bool = False,
        what: str = "column",
    ) -> np.ndarray:
        """`pack` for a batch, with `terminated` `[B]`: `[B, P]`. An error names its `what`."""
        B = len(terminated)

        def one_by_one() -> np.ndarray:
            packed = []
            for i, ended in enumerate(terminated):
                with naming(f"{what} {i}"):
                    one = column(observations, i, B)
                    packed.append(self.pack(one, self.info_of(info, i, B), ended, playing))
            return np.stack(packed)

        keys = [key for key in (self.mask_key, self.critic_key) if key in info]
        in_every_column = all((info.get(f"_{key}", True) | terminated).all() for key in keys)
        if not in_every_column or any(map(_is_ragged, [observations, *map(info.get, keys)])):
            return one_by_one()
        try:
            packed = self.observations.pack(observations, (B,))
            if not (self.mask_key or self.critic_key):
                return packed
            return self._with_info(packed, observations, info, ~terminated, playing)
        except (ValueError, TypeError):
            one_by_one()  # raises it again, with the place of the fault
            raise

    def info_of(self, info: dict, index: int, count: int) -> dict:
        """What we read of one column's info. Gymnasium flags those that have a key in `_key`."""
        keys = [key for key in (self.mask_key, self.critic_key) if key in info]
        kept = [key for key in keys if f"_{key}" not in info or info[f"_{key}"][index]]
        return {key: column(info[key], index, count) for key in kept}

    def _with_info(
        self, packed: np.ndarray, observation: Any, info: Any, live: np.ndarray, playing: bool
    ) -> np.ndarray:
        """`[..., P]`. The info is read where `live` `[...]` is true, of one step or of a batch."""
        critic = np.zeros((*live.shape, self.critic_size))
        forbidden = np.zeros((*live.shape, self.mask_size), bool)
        if self.critic_key and live.any() and not playing:
            critic[live] = critic_inputs(info, self.critic_key, self.critic_size, live)
        if self.mask_key and live.any():
            informed = isinstance(info, dict) and self.mask_key in info
            holder = observation if self.mask_is_observed and not informed else info
            forbidden[live] = ~self._allowed(entry(holder, "action_mask", self.mask_key), live)
        return np.concatenate([part.view(np.uint8) for part in (packed, critic, forbidden)], -1)

    def split(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`[..., P]` to packed observations, the critic's inputs, and 1 for forbidden actions."""
        if not (self.mask_key or self.critic_key):
            return packed, packed[..., :0], packed[..., :0]
        parts = np.split(packed, [self._bytes, self._bytes + 8 * self.critic_size], axis=-1)
        observations, critic, forbidden = map(np.ascontiguousarray, parts)
        dtype: Any = self.observations.packed_space.dtype
        return observations.view(dtype), critic.view(np.float64), forbidden

    def _allowed(self, given: Any, live: np.ndarray) -> np.ndarray:
        """`[live steps, actions.size]`, from a flag for each value of each part of the action."""
        parts, name = self.actions.parts, f"The action mask {self.mask_key!r}"
        shapes = [(*live.shape, count) for count in parts]
        nested = isinstance(given, tuple | list) and [np.shape(x) for x in given] == shapes
        mask = _numbers(np.concatenate(given, -1) if nested else given, live)
        if mask.shape[1:] != (parts.sum(),) or ((mask != 0) & (mask != 1)).any():
            raise ValueError(
                f"{name} must have shape ({parts.sum()},), with 1 or true for each allowed action "
                f"and 0 or false for the others. Got {given!r}."
            )
        each = np.split(mask > 0, parts.cumsum()[:-1], axis=1)
        if not all(part.any(1).all() for part in each):
            raise ValueError(
                f"{name} allows no action: {given!r}. Until the episode has terminated, and so at "
                "a time limit too, there must be a legal action. Add one that does nothing."
            )
        if len(each) == len(self.actions.choices):
            return mask > 0
        return reduce(lambda a, b: (a[:, :, None] & b[:, None]).reshape(len(a), -1), each)


def _is_ragged(batch: Any) -> bool:
    """Whether some part is a list of separate members, and not one array of numbers."""
    if isinstance(batch, dict | tuple):
        return any(map(_is_ragged, batch.values() if isinstance(batch, dict) else batch))
    return not isinstance(batch, np.ndarray) or batch.dtype == object


def critic_inputs(info: Any, key: str, size: int | None = None, live: Any = True) -> np.ndarray:
    """`info[key]`, checked: `[live steps, size]`."""
    values = _numbers(given := entry(info, "critic_info", key), live)
    if not values.size or values[0].size != (size or values[0].size):
        raise ValueError(
            f"critic_info={key!r} must be a number or an array of numbers, of the same shape at "
            f"every step{f' (size {size})' if size else ''}. Got {given!r}."
        )
    if not abs(values).max() <= LARGEST:
        raise ValueError(f"The environment gave NaN or infinity in info[{key!r}]: {given!r}.")
    return values.reshape(len(values), -1)


def entry(info: Any, setting: str, key: str) -> Any:
    if not isinstance(info, dict) or key not in info:
        found = f"the keys {list(info)}" if isinstance(info, dict) else repr(info)
        raise ValueError(
            f"{setting}={key!r}, but the environment's info has {found}. Both reset and step must "
            f"put {key!r} into it."
        )
    return info[key]


def _numbers(given: Any, live: Any) -> np.ndarray:
    """`[live steps, ...]`, or nothing if they are not numbers. One step's bool adds that axis."""
    try:
        return np.empty(0) if given is None else np.asarray(given, float)[live]
    except (TypeError, ValueError):
        return np.empty(0)
