"""What DRQN, SAC and TD3 share: replay, burn-in, n-step targets and target networks."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from rnnrl_lessons.agents.base import Agent
from rnnrl_lessons.buffers.batch import Step
from rnnrl_lessons.buffers.replay import Replay, ReplayBatch, Windows
from rnnrl_lessons.heads import random_actions
from rnnrl_lessons.memories import Memory
from rnnrl_lessons.support.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(Settings):
    """What an agent that learns from replay can be told, beside the settings of all agents."""

    buffer_size: int = setting(100_000, "Steps that replay holds, over all environments.", low=1)
    batch_size: int = setting(16, "Windows in a batch.", low=1)
    sequence_length: int | str = setting(
        16, "Learning steps in a window, or whole episodes.", low=1, words=("episode",)
    )
    start_state: str = setting("stored", "The state before burn-in.", words=("stored", "zero"))
    burn_in: int | str = setting(
        4,
        "Steps replayed before a window, or all since its episode began.",
        low=0,
        words=("episode",),
    )
    state_every: int = setting(1, "Store only every k-th state, to save memory.", low=1)
    n_step: int = setting(3, "Rewards summed before a target bootstraps.", low=1)
    termination_cost: float = setting(
        0.0, "Taken off the reward of a step that terminates. Scores do not include it.", low=0
    )
    warmup: int = setting(
        1000, "Steps before learning begins. A new agent plays them at random.", low=0
    )
    update_every: float = setting(16.0, "Environment steps for each gradient step.", low=0.01)
    tau: float = setting(0.05, "How far target networks move at each update.", low=0, high=1)
    max_grad_norm: float = setting(10.0, "Longer gradients are shortened to this.", low=1e-12)

    @property
    def stores_states(self) -> bool:
        """Whole episodes, and burn-in from an episode's start, begin from zeros."""
        return self.start_state == "stored" and "episode" not in (
            self.burn_in,
            self.sequence_length,
        )

    @property
    def reserved_rows(self) -> int:
        """How many of the oldest rows serve only for burn-in."""
        fixed = isinstance(self.burn_in, int) and isinstance(self.sequence_length, int)
        return int(self.burn_in) if fixed else 0

    def steps_held(self, steps: int) -> dict[tuple[str, str], float]:
        rows = sum(
            n for n in (self.burn_in, self.sequence_length, self.n_step) if isinstance(n, int)
        )
        return {("a batch", "batch_size, sequence_length or burn_in"): rows * self.batch_size}

    def __post_init__(self) -> None:
        super().__post_init__()
        length, burn = (
            n if isinstance(n, int) else 0 for n in (self.sequence_length, self.burn_in)
        )
        needed = (burn + length + self.n_step + 2 * self.state_every) * self.n_envs
        if self.buffer_size < needed:
            raise ValueError(
                f"buffer_size={self.buffer_size} leaves each of {self.n_envs} environments less "
                f"than one window. Raise it to at least {needed}, or shorten sequence_length or "
                "burn_in."
            )
        if self.stores_states and length % self.state_every:
            raise ValueError(
                f"state_every={self.state_every} must divide sequence_length={length}, or some "
                "steps would be trained on more than others."
            )


@torch.no_grad()
def burn_in(memory: Memory, inputs: Tensor, state: Tensor, starts: Tensor) -> Tensor:
    """`state` `[B, S]` after `inputs` `[K, B, F]` and `starts` `[K, B]`, with no gradient."""
    return memory(inputs, state, starts)[1] if len(inputs) else state


def unroll_window(memory: Memory, batch: ReplayBatch, state: Tensor) -> Tensor:
    """Burn in from `state` `[B, S]`, then return the features `[T + n, B, H]` of the rest."""
    if not torch.is_grad_enabled():  # with no gradient to cut, one call will do
        inputs = torch.cat([batch.burn_inputs, batch.inputs])
        starts = torch.cat([batch.burn_starts, batch.starts])
        return memory(inputs, state, starts)[0][len(batch.burn_inputs) :]
    state = burn_in(memory, batch.burn_inputs, state, batch.burn_starts)
    return memory(batch.inputs, state, batch.starts)[0]


def n_step_targets(
    rewards: Tensor, values: Tensor, terminated: Tensor, acted: Tensor, gamma: float, n: int
) -> Tensor:
    """Up to `n` discounted rewards, plus the discounted value of the row where they stop.

    Each round looks one step further: `target[t] = reward[t] + gamma * target[t + 1]`. A row
    where nobody acted (a final observation, or the newest in the buffer) keeps its own value,
    so the sum stops there.

    Args:
        rewards, values, terminated, acted: `[T + n, B]`.

    Returns:
        `[T, B]`.

    Example:
        Two steps and a final observation, worth 8 because a time limit ended the episode.

        >>> rewards, values = torch.tensor([[1.0, 2, 0, 0]]).T, torch.tensor([[0.0, 0, 8, 99]]).T
        >>> acted = torch.tensor([[True, True, False, True]]).T
        >>> n_step_targets(rewards, values, torch.zeros_like(acted), acted, 0.5, n=2)[:, 0]
        tensor([4., 6.])
    """
    targets = values
    for _ in range(n):
        T = len(targets) - 1
        ahead = rewards[:T] + gamma * targets[1:].masked_fill(terminated[:T], 0)
        targets = torch.where(acted[:T], ahead, values[:T])
    return targets


class OffPolicyAgent(Agent):
    """Stores every step, and after the warm-up learns from `batches` of windows."""

    settings: OffPolicySettings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._online: list[Tensor] = []
        self._targets: list[Tensor] = []
        self.steps_seen = 0
        super().__init__(*args, **kwargs)

    def make_target(self, online: nn.Module) -> Any:
        """A copy that takes no gradients, and follows `online` a little after each update."""
        target = copy.deepcopy(online).requires_grad_(False)
        self._online += online.parameters()
        self._targets += target.parameters()
        return target

    @torch.no_grad()
    def reset_targets(self) -> None:
        for target, online in zip(self._targets, self._online):
            target.copy_(online)

    def buffers_to_store(self) -> list[Any]:
        return [self.replay]

    @cached_property
    def replay(self) -> Replay:
        """Made on first use, so that an agent that only plays needs no room for it."""
        s, packed = self.settings, self.packer.packed_space
        state_sizes = {name: trunk.state_size for name, trunk in self.trunks.items()}
        return Replay(
            s.buffer_size,
            s.n_envs,
            np.zeros(packed.shape, packed.dtype),
            np.zeros(self.actions.shape, np.int64 if self.actions.discrete else np.float32),
            state_sizes if s.stores_states else {},
            s.state_every if s.stores_states else 1,
        )

    def check_size(self, steps: int) -> None:
        super().check_size(steps)
        s = self.settings
        self.buffers_to_store()  # a buffer checks its own size as it is made
        if s.warmup >= steps:
            warnings.warn(
                f"warmup={s.warmup} is not below steps={steps}, so nothing will be learned. "
                "Train for longer, or lower warmup.",
                stacklevel=3,
            )

    def explore(
        self, features: dict[str, Tensor], starts: Tensor, allowed: Tensor | None = None
    ) -> tuple[Tensor, dict]:
        # The memories have already advanced, so random play leaves no gap in the stored states.
        if self.taught or self.steps_seen >= self.settings.warmup:
            return self.choose(features["actor"], greedy=False, allowed=allowed), {}
        if self.actions.discrete:
            scores = torch.empty(len(starts), self.actions.size, device=starts.device)
            return random_actions(scores, allowed), {}
        return 2 * torch.rand(len(starts), self.actions.size) - 1, {}

    def observe(self, step: Step) -> dict[str, Tensor]:
        s = self.settings
        self.store(step)
        before, self.steps_seen = self.steps_seen, self.steps_seen + int(step.acted.sum())
        due = int(self.steps_seen / s.update_every) - int(before / s.update_every)
        return self.learn(due if self.steps_seen > s.warmup else 0)

    def store(self, step: Step) -> None:
        """Put a step into replay."""
        self.replay.add(step)

    def learn(self, count: int) -> dict[str, Tensor]:
        """Take `count` updates. Returns the diagnostics of the last."""
        diagnostics, follow = {}, get_ema_multi_avg_fn(decay=1 - self.settings.tau)
        for batch in self.batches(count):
            diagnostics = self.update(batch)
            follow(self._targets, self._online, None)
        return diagnostics

    def batches(self, count: int) -> Iterator[ReplayBatch]:
        """`count` batches of windows, in which every stored step is equally likely."""
        s, replay = self.settings, self.replay
        for _ in range(count):
            if isinstance(s.sequence_length, str):
                yield self.read(replay.draw_episodes(s.batch_size))
            else:
                length = s.sequence_length
                yield self.read(replay.draw_windows(s.batch_size, length, s.reserved_rows))

    def read(self, windows: Windows) -> ReplayBatch:
        """A batch, with inputs and rewards normalised by today's statistics."""
        s = self.settings
        burn = 0 if s.sequence_length == "episode" else s.burn_in
        batch = self.replay.read(windows, self.inputs, burn, s.n_step, self.device)
        rewards = batch.rewards - s.termination_cost * batch.terminated
        batch.rewards = rewards / self.reward_scale.divisor
        batch.states = batch.states or self.fresh_states(len(windows.first))
        return batch

    def targets(self, batch: ReplayBatch, values: Tensor) -> Tensor:
        """The learning rows' targets `[T, B]`, from the `values` `[T + n, B]` of all rows."""
        s = self.settings
        return n_step_targets(
            batch.rewards, values, batch.terminated, batch.acted, s.gamma, s.n_step
        )
