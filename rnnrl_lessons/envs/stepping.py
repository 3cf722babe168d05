"""The one way to step: every environment is a Gymnasium vector, in one of three autoreset modes.

| Mode        | The step that ends an episode returns    | Then                                   |
|-------------|------------------------------------------|----------------------------------------|
| `NEXT_STEP` | the final observation                    | a false step, which only resets        |
| `SAME_STEP` | a first one; the final one is in `info`  | a real step                            |
| `DISABLED`  | the final observation                    | we reset it, and a real step follows   |

Single environments become a vector in the last mode.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from rnnrl_lessons.envs import wrapped
from rnnrl_lessons.envs.batches import column, first_array, merged, naming, to_numpy
from rnnrl_lessons.envs.checking import checked_reward
from rnnrl_lessons.envs.packing import Packer
from rnnrl_lessons.envs.scores import Episode, Scores
from rnnrl_lessons.envs.singles import SAME_ENV, Checked, copies
from rnnrl_lessons.envs.spaces import LARGEST
from rnnrl_lessons.envs.workers import Workers


@dataclass
class Outcome:
    """What one step of `B` environments led to. Whatever is not described below is `[B]`."""

    next_observations: np.ndarray
    """`[B, P]`, packed. Where an episode ended, its final observation."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    acted: np.ndarray
    """False where the step was spent on a reset, and the action was ignored."""


class _Kept(dict):
    """Gymnasium's vectors pop `reset_mask`, and a recorder around one then resets every column."""

    def pop(self, key: str, *default: Any) -> Any:
        return self.get(key, *default)


class Envs(ExitStack):
    """`B` environments in step. Call `reset` first.

    Args:
        first: A vector, or one environment of the `count` to be stepped. It is left open.
        make: Makes the others.
        packer: The agent's. With `None`, only `raw` tells what was observed.
        playing: Nothing will be learned, so the critic's info is not needed.
        or_fewer: If `make` gives the same environment again, make do with those there are.

    Attributes:
        observations: `[B, P]`, packed: what the next action responds to.
        starts: `[B]`, true where that is an episode's first observation.
        acting: `[B]`, false where the next step will be a false one.
        ended: The episodes that the last step ended, each with the task's own score.
        singles: The single environments, if they are in this process.
    """

    def __init__(
        self,
        first: Any,
        make: Callable[[], Any],
        count: int,
        packer: Packer | None,
        subprocesses: bool = False,
        playing: bool = False,
        or_fewer: bool = False,
    ) -> None:
        super().__init__()
        wrapped.refuse_own_statistics(first)
        self.packer, self.playing, self.batched = packer, playing, isinstance(first, VectorEnv)
        self.singles: list[Checked] = []
        self.vector: Any = first
        self._score_key = wrapped.keep_score(first)
        self._device: torch.device | None = None
        check = partial(Checked, packer=packer, playing=playing)
        with ExitStack() as opened:
            if self.batched and packer:
                packer.check(first)
            elif subprocesses:
                self.vector = opened.enter_context(closing(Workers(make, check, count, first)))
            elif not self.batched:
                self.singles = [check(env) for env in copies(first, make, count, opened)]
                if len(self.singles) < count and not or_fewer:
                    raise ValueError(SAME_ENV)
                makers: list[Any] = [lambda env=env: env for env in self.singles]
                self.vector = SyncVectorEnv(makers, False, autoreset_mode=AutoresetMode.DISABLED)
            self.mode, self.count = wrapped.autoreset_mode(self.vector), self.vector.num_envs
            if playing and isinstance(first, SyncVectorEnv) and self.mode.name == "NEXT_STEP":
                self.mode = AutoresetMode.DISABLED  # it resets when asked, so no step need be false
            self.enter_context(opened.pop_all())

    def reset(self, seeds: list[int]) -> None:
        """Begin an episode in every column. Single environments that get no seed rest.

        A vector that was given as one is told the first seed, and derives the others itself.
        """
        for i, env in enumerate(self.singles):
            env.resting = i >= len(seeds)
        spare = [None] * (self.count - len(seeds))
        result = self.vector.reset(seed=seeds[0] if self.batched else [*seeds, *spare])
        if isinstance(part := first_array(result[0]), torch.Tensor):
            self._device = part.device  # a simulator that gives tensors is given tensors
        self.starts, self.acting = np.ones(self.count, bool), np.ones(self.count, bool)
        self.scores, self.ended = Scores(self.count, self._score_key), list[Episode]()
        self._see(to_numpy(result), terminated=~self.starts)

    def step(self, actions: Any, again: bool = True) -> Outcome:
        """Take `B` members of the action space.

        Args:
            again: Otherwise a single environment rests once its episode has ended.
        """
        observations, rewards, terminated, truncated, info = self._stepped(actions)
        acted, self._before = self.acting, self._latest
        rewards, terminated, truncated = rewards * acted, terminated & acted, truncated & acted
        ended = terminated | truncated
        self.ended = self.scores.add(rewards, terminated, truncated, acted, info)
        for episode in self.ended if self.singles and not again else ():
            self.singles[episode.column].resting = True

        same_step = self.mode is AutoresetMode.SAME_STEP
        following = self._see((observations, info), terminated & (not same_step))
        self.starts = ended
        if self.mode is AutoresetMode.NEXT_STEP:
            self.starts, self.acting = ~acted, ~ended
        elif same_step and ended.any():
            following = self._with_finals(following, info, ended, terminated)
        elif ended.any():
            options = {"reset_mask": self._for_env(ended.copy())}
            recorded = self._score_key and isinstance(self.vector, VectorWrapper)
            fresh = to_numpy(self.vector.reset(options=_Kept(options) if recorded else options))
            self._see(merged(self._latest, fresh, ended) if self.batched else fresh, ended & False)
        return Outcome(following, rewards.astype(np.float32), terminated, truncated, acted)

    def raw(self) -> list[tuple[Any, Any]]:
        """The observation and info of each single environment, or one batch of all.

        Nobody acts on a final observation, so before a false step the one before it is repeated.
        """
        if not self.batched:
            return [env.latest for env in self.singles]
        finals = ~self.acting
        return [merged(self._latest, self._before, finals) if finals.any() else self._latest]

    def _stepped(self, actions: Any) -> tuple:
        if not self.batched:  # each has been checked
            observations, *rest = self.vector.step(actions)
            return observations.copy(), *rest
        observations, rewards, *endings, info = to_numpy(self.vector.step(self._for_env(actions)))
        terminated, truncated = (self._per_column("ending", each) > 0 for each in endings)
        return observations, self._per_column("reward", rewards), terminated, truncated, info

    def _see(self, latest: tuple, terminated: np.ndarray) -> np.ndarray:
        self._latest, self.observations = latest, latest[0]
        if self.batched and self.packer:
            self.observations = self.packer.pack_batch(
                latest[0], latest[1], terminated, self.playing
            )
        return self.observations

    def _with_finals(
        self, packed: np.ndarray, info: dict, ended: np.ndarray, terminated: np.ndarray
    ) -> np.ndarray:
        """`packed` `[B, P]`, with the final observation in each column that has `ended` `[B]`."""
        if not self.packer:
            return packed
        if (finals := info.get("final_obs", info.get("final_observation"))) is None:
            raise ValueError(
                "With SAME_STEP autoreset, info['final_obs'] must hold the final observations."
            )
        packed, final_info = packed.copy(), info.get("final_info", {})
        if isinstance(first_array(finals), np.ndarray) and first_array(finals).dtype != object:
            finals = merged(self._latest[0], finals, ended)  # the other columns may hold anything
            unread = terminated | ~ended
            packed[ended] = self.packer.pack_batch(finals, final_info, unread, self.playing)[ended]
            return packed
        for i in ended.nonzero()[0].tolist():
            with naming(f"column {i}'s final step"):
                final = to_numpy(column(finals, i, self.count))
                its_info = self.packer.info_of(final_info, i, self.count)
                packed[i] = self.packer.pack(final, its_info, terminated[i], self.playing)
        return packed

    def _per_column(self, name: str, given: Any) -> np.ndarray:
        values, B = np.asarray(given, float), self.count
        if values.shape != (B,):
            raise ValueError(f"Each of {B} columns needs one {name}, got shape {values.shape}.")
        for i in (~(abs(values) <= LARGEST)).nonzero()[0]:
            with naming(f"column {i}"):
                checked_reward(values[i])
        return values

    def _for_env(self, array: np.ndarray) -> Any:
        return array if self._device is None else torch.as_tensor(array, device=self._device)
