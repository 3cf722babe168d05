"""The critics of SAC and TD3.

The critic's memory reads what happened: observations, and the actions that were taken. The
action being judged joins after the memory, in the head. One unroll therefore serves any number
of actions, and judging one never rewrites the history.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rnnrl_lessons.agents.off_policy import OffPolicyAgent, OffPolicySettings, unroll_window
from rnnrl_lessons.buffers.replay import ReplayBatch
from rnnrl_lessons.heads import Twins
from rnnrl_lessons.sequences import masked_mean
from rnnrl_lessons.support.settings import setting


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OffPolicySettings):
    """What SAC and TD3 can both be told."""

    critic: str = setting(
        "separate",
        "The critic's memory. A shared one is trained by the critic's loss alone.",
        words=("separate", "shared"),
    )
    head_sizes: tuple[int, ...] = setting((64, 64), "Hidden layers of each head.", init="refused")
    layer_norm: bool = setting(
        False, "Standardise the outputs of the critics' first hidden layer.", init="refused"
    )


class TwinCritic(OffPolicyAgent):
    """The half that SAC and TD3 share: two Q heads on one memory, and their targets."""

    settings: ActorCriticSettings
    joint_actions = True

    def build(self) -> None:
        s, actions = self.settings, self.actions
        if not actions.discrete and not actions.bounded:
            raise ValueError(
                f"{self.name} needs finite action bounds, got {actions.space}. Give the Box "
                "bounds, or use ppo."
            )
        self.critic_name = "actor" if s.critic == "shared" else "critic"
        for name in sorted({"actor", self.critic_name}):
            self.trunks[name] = self.make_trunk()
        size = self.trunks[self.critic_name].output_size
        inputs, outputs = (size, actions.size) if actions.discrete else (size + actions.size, 1)
        self.q_heads = Twins(inputs, s.head_sizes, outputs, s.layer_norm)
        self.target_trunk = self.make_target(self.trunks[self.critic_name])
        self.target_heads = self.make_target(self.q_heads)

    def features(self, batch: ReplayBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The actor's, the critic's and the target critic's features, each `[T + n, B, H]`."""
        state = batch.states[self.critic_name]
        critic = unroll_window(self.trunks[self.critic_name], batch, state)
        with torch.no_grad():
            target = unroll_window(self.target_trunk, batch, state)
        if self.settings.critic == "shared":
            return critic.detach(), critic, target
        return unroll_window(self.trunks["actor"], batch, batch.states["actor"]), critic, target

    def q(self, heads: Twins, features: Tensor, actions: Tensor, frozen: bool = False) -> Tensor:
        """Both twins' values `[2, T, B]` of `actions` `[T, B, ...]`, given features `[T, B, H]`."""
        if self.actions.discrete:
            index = actions.expand(2, -1, -1)[..., None]
            return heads(features, frozen).gather(-1, index).squeeze(-1)
        return heads(torch.cat([features, actions], dim=-1), frozen).squeeze(-1)

    def critic_loss(self, batch: ReplayBatch, features: Tensor, values: Tensor) -> Tensor:
        """Fit both twins, from `features` `[T + n, B, H]` and target `values` `[T + n, B]`."""
        T = len(batch.mask)
        q = self.q(self.q_heads, features[:T], batch.actions[:T])
        return masked_mean((q - self.targets(batch, values)).square().mean(0), batch.mask)
