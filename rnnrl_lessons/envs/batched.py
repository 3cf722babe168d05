"""Step a Gymnasium vector environment, in any of its three autoreset modes.

| Mode        | The step that ends an episode returns    | Then                                   |
|-------------|------------------------------------------|----------------------------------------|
| `NEXT_STEP` | the final observation                    | a false step, which only resets        |
| `SAME_STEP` | a first one; the final one is in `info`  | a real step                            |
| `DISABLED`  | the final observation                    | we reset it, and a real step follows   |
"""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

from rnnrl_lessons.envs.packing import Packer, column, naming
from rnnrl_lessons.envs.spaces import LARGEST
from rnnrl_lessons.envs.stepping import Outcome, checked_reward


class Batched:
    """What `Envs` is for single environments. It never closes `env`.

    Args:
        playing: The critic's info is not needed.

    Attributes:
        observations: `[B, P]`, packed: what the next action responds to.
        starts: `[B]`, true where that is an episode's first observation.
        acting: `[B]`, false where the next step will be a false one.
        raw: The same observations and their info as the environment batches them, in NumPy.
    """

    def __init__(self, env: VectorEnv, seed: int, packer: Packer, playing: bool = False) -> None:
        packer.check(env)
        self.env, self.packer, self.playing = env, packer, playing
        # Gymnasium 1.2 shares `metadata` between vectors, so the attribute comes first.
        declared = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self.mode, self._guessed = AutoresetMode(declared or "NextStep"), declared is None
        first = env.reset(seed=seed)
        part = first_array(first[0])  # a simulator that gives tensors is given tensors
        self._device = part.device if isinstance(part, torch.Tensor) else None
        self.starts, self.acting = np.ones(env.num_envs, bool), np.ones(env.num_envs, bool)
        self.raw = to_numpy(first)
        self.observations = self._pack(~self.starts)

    def step(self, actions: np.ndarray) -> Outcome:
        """Take `B` members of the action space."""
        observations, rewards, *endings, info = to_numpy(self.env.step(self._for_env(actions)))
        self.raw, acted = (observations, info), self.acting
        rewards = self._per_column("reward", rewards)
        terminated, truncated = (self._per_column("ending", each) > 0 for each in endings)
        ended = terminated | truncated
        if self._guessed and ((rewards != 0) | ended)[~acted].any():
            raise ValueError(
                "This vector environment names no autoreset mode, and does not act like NEXT_STEP. "
                "Put a gymnasium.vector.AutoresetMode into its metadata['autoreset_mode']."
            )
        same_step = self.mode is AutoresetMode.SAME_STEP
        self.observations = following = self._pack(terminated & (not same_step))
        if self.mode is AutoresetMode.NEXT_STEP:
            self.starts, self.acting = ~acted, ~(ended & acted)
        else:
            self.starts = ended
        if same_step and ended.any():
            following = self._with_finals(following, info, ended, terminated)
        elif self.mode is AutoresetMode.DISABLED and ended.any():
            fresh = self.env.reset(options={"reset_mask": self._for_env(ended.copy())})
            self.raw = _merged(self.raw, to_numpy(fresh), ended)
            self.observations = self._pack(np.zeros_like(ended))
        outcome = np.where(acted, rewards, 0), terminated & acted, truncated & acted
        return Outcome(following, *outcome, acted=acted)

    def _pack(self, terminated: np.ndarray) -> np.ndarray:
        return self.packer.pack_batch(self.raw[0], self.raw[1], terminated, self.playing)

    def _with_finals(
        self, packed: np.ndarray, info: dict, ended: np.ndarray, terminated: np.ndarray
    ) -> np.ndarray:
        if "final_obs" not in info:
            raise ValueError(
                "With SAME_STEP autoreset, info['final_obs'] must hold the final observations."
            )
        packed, B, finals = packed.copy(), len(ended), info["final_obs"]
        if not (self.packer.mask_key or self.packer.critic_key):
            with suppress(ValueError, TypeError, IndexError):  # else find the column at fault
                chosen = np.stack(finals[ended]) if isinstance(finals, np.ndarray) else None
                packed[ended] = self.packer.observations.pack(chosen, (int(ended.sum()),))
                return packed
        for i in ended.nonzero()[0].tolist():
            with naming(f"column {i}'s final step"):
                final = to_numpy(column(finals, i, B))
                final_info = self.packer.info_of(info.get("final_info", {}), i, B)
                packed[i] = self.packer.pack(final, final_info, terminated[i], self.playing)
        return packed

    def _per_column(self, name: str, given: Any) -> np.ndarray:
        values, B = np.asarray(given, float), len(self.starts)
        if values.shape != (B,):
            raise ValueError(f"Each of {B} columns needs one {name}, got shape {values.shape}.")
        for i in (~(abs(values) <= LARGEST)).nonzero()[0]:
            with naming(f"column {i}"):
                checked_reward(values[i])
        return values.astype(np.float32)

    def _for_env(self, array: np.ndarray) -> Any:
        return array if self._device is None else torch.as_tensor(array, device=self._device)

    def close(self) -> None:
        """Whoever made the environment closes it."""


def to_numpy(value: Any) -> Any:
    """`value` with a copy in NumPy of each tensor and array, which a simulator may reuse."""
    if isinstance(value, dict):
        return {key: to_numpy(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(to_numpy, value))
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    return value.copy() if isinstance(value, np.ndarray) else value


def first_array(batch: Any) -> Any:
    """Of a batch whose dicts and tuples hold arrays."""
    while isinstance(batch, dict | tuple):
        batch = next(iter(batch.values() if isinstance(batch, dict) else batch), [])
    return batch


def _merged(old: Any, new: Any, which: np.ndarray) -> Any:
    """A batch with the columns `which` `[B]` from `new`. A reset may fill only those."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {k: _merged(old[k], x, which) if k in old else x for k, x in new.items()}
    if isinstance(old, tuple):
        return tuple(_merged(a, b, which) for a, b in zip(old, new))
    if isinstance(old, np.ndarray) and old.shape == np.shape(new) and old.shape[:1] == which.shape:
        return np.where(which.reshape(-1, *(1 for _ in old.shape[1:])), new, old)
    return new
