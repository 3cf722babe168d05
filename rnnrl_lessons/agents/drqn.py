"""DRQN (Hausknecht and Stone 2015), with double Q-learning, n-step targets and burn-in."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rnnrl_lessons.agents.off_policy import OffPolicyAgent, OffPolicySettings, unroll_window
from rnnrl_lessons.agents.predicting import prediction_error, prediction_setting
from rnnrl_lessons.buffers.batch import Step
from rnnrl_lessons.buffers.priorities import Priorities, priority
from rnnrl_lessons.buffers.replay import ReplayBatch, Windows
from rnnrl_lessons.heads import mlp, random_actions, restricted
from rnnrl_lessons.sequences import masked_mean
from rnnrl_lessons.support.settings import setting

_MARGIN = 0.8  # in units of the returns' spread


@dataclass(frozen=True, kw_only=True)
class DRQNSettings(OffPolicySettings):
    """What DRQN can be told, beside the settings of all agents that replay."""

    epsilon: float = setting(0.05, "The share of random actions in the end.", low=0, high=1)
    exploration: float = setting(
        0.1, "The share of the run over which that falls from 1 to epsilon.", low=0, high=1
    )
    prediction_weight: float = prediction_setting()
    prioritized: bool = setting(False, "Replay windows with large errors more often.")
    priority_exponent: float = setting(0.9, "How much more often; 0 is uniform.", low=0, high=1)
    importance_exponent: float = setting(
        0.6, "How far the loss undoes that bias; 1 is wholly.", low=0, high=1
    )


@dataclass
class PrioritizedBatch(ReplayBatch):
    """Windows that were drawn by priority."""

    weights: Tensor
    """`[B]`, the importance weights."""
    windows: Windows


class DRQN(OffPolicyAgent):
    """One memory and one Q-value for each action. Its only trunk is named `"actor"`."""

    name = "drqn"
    settings_class = DRQNSettings
    settings: DRQNSettings
    joint_actions = True

    def build(self) -> None:
        if not self.actions.discrete:
            raise ValueError(
                f"drqn needs discrete actions, got {self.actions.space}. Use ppo, sac or td3."
            )
        self.trunks["actor"] = trunk = self.make_trunk()
        self.q_head = self.make_head(trunk.output_size)
        self.target_trunk = self.make_target(trunk)
        self.target_head = self.make_target(self.q_head)
        if self.settings.prediction_weight:
            self.predictor = torch.nn.Linear(trunk.output_size, self.inputs.seen_size)

    def make_head(self, features: int) -> torch.nn.Module:
        """A network from features `[..., features]` to Q-values `[..., actions]`."""
        return mlp(features, self.settings.head_sizes, self.actions.size, last_gain=0.1)

    def preferences(self, features: Tensor, allowed: Tensor | None) -> Tensor:
        return restricted(self.q_head(features), allowed)

    def policy_weights(self) -> list[Tensor]:
        """None can be held still, since the values are the policy. The loss holds their order."""
        return []

    def choose(self, features: Tensor, greedy: bool, allowed: Tensor | None = None) -> Tensor:
        q = self.preferences(features, allowed)
        best = q.argmax(-1)
        if greedy:
            return best
        s = self.settings
        left = max(0, 1 - self.progress / s.exploration) if s.exploration else 0
        epsilon = s.epsilon + (1 - s.epsilon) * left
        random = torch.rand(best.shape, device=best.device) < epsilon
        return torch.where(random, random_actions(q, allowed), best)

    def loss(self, batch: ReplayBatch) -> tuple[Tensor, dict[str, Tensor]]:
        T, state = len(batch.mask), batch.states["actor"]
        features = unroll_window(self.trunks["actor"], batch, state)
        q = self.q_head(features)  # [T + n, B, actions]
        with torch.no_grad():
            # The target network reads the whole window itself, from the same first state.
            target_q = self.target_head(unroll_window(self.target_trunk, batch, state))
            # Double Q: the online network picks the action, and the target network values it.
            best = restricted(q, self.allowed(batch.inputs)).argmax(-1, keepdim=True)
            values = target_q.gather(-1, best).squeeze(-1)
            targets = self.targets(batch, values)
        taken = q[:T].gather(-1, batch.actions[:T, :, None]).squeeze(-1)
        losses = torch.nn.functional.smooth_l1_loss(taken, targets, reduction="none")
        diagnostics = {"q": masked_mean(taken.detach(), batch.mask)}
        if self.actor_pace < 1:
            losses = losses + (1 - self.actor_pace) * self._change_of_mind(batch, q, target_q)[:T]
        if isinstance(batch, PrioritizedBatch):
            losses, diagnostics["errors"] = batch.weights * losses, targets - taken.detach()
        loss = masked_mean(losses, batch.mask)
        if weight := self.settings.prediction_weight:
            loss = loss + weight * prediction_error(self.predictor, features, batch)
        return loss, diagnostics

    def _change_of_mind(self, batch: ReplayBatch, q: Tensor, target_q: Tensor) -> Tensor:
        """`[T + n, B]`: how far `q` `[T + n, B, A]` is from clearly preferring the target's choice.

        A clone's outputs rank the actions, but are not values yet. This keeps the ranking while
        they become values.
        """
        allowed = self.allowed(batch.inputs)
        kept = restricted(target_q, allowed).argmax(-1, keepdim=True)
        margins = torch.full_like(q, _MARGIN).scatter(-1, kept, 0)
        return restricted(q + margins, allowed).amax(-1) - q.gather(-1, kept).squeeze(-1)

    # Prioritised replay

    @cached_property
    def priorities(self) -> Priorities:
        s = self.settings
        return Priorities(self.replay, s.sequence_length, s.reserved_rows, s.priority_exponent)

    def buffers_to_store(self) -> list[Any]:
        return [self.replay, self.priorities] if self.settings.prioritized else [self.replay]

    def store(self, step: Step) -> None:
        before = self.replay.head
        super().store(step)
        if self.settings.prioritized:
            self.priorities.follow(before, step.terminated | step.truncated)

    def batches(self, count: int) -> Iterator[ReplayBatch]:
        s = self.settings
        if not s.prioritized or not self.priorities.tree.total:  # or no window is complete yet
            yield from super().batches(count)
            return
        for _ in range(count):
            windows, probabilities = self.priorities.draw(s.batch_size)
            weights = (probabilities.min() / probabilities) ** s.importance_exponent
            yield PrioritizedBatch(
                **vars(self.read(windows)), weights=self.tensor(weights).float(), windows=windows
            )

    def update(self, batch: ReplayBatch) -> dict[str, Tensor]:
        diagnostics = super().update(batch)
        if isinstance(batch, PrioritizedBatch) and diagnostics:  # or the update was skipped
            if "errors" not in diagnostics:
                raise ValueError(
                    "With prioritized=True, your loss must weigh each window by batch.weights, and "
                    "return its errors [T, B] as the diagnostic 'errors'. DRQN.loss shows how."
                )
            new = priority(diagnostics.pop("errors"), batch.mask)
            self.priorities.update(batch.windows, new.cpu().numpy())
        return diagnostics
