"""Recurrent soft actor-critic (after Haarnoja et al. 2018), for Box and discrete actions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rnnrl_lessons.agents.twin_critic import ActorCriticSettings, TwinCritic
from rnnrl_lessons.buffers.replay import ReplayBatch
from rnnrl_lessons.heads import Categorical, mlp, restricted, squashed_sample
from rnnrl_lessons.sequences import masked_mean
from rnnrl_lessons.support.settings import setting


@dataclass(frozen=True, kw_only=True)
class SACSettings(ActorCriticSettings):
    """What SAC can be told, beside the settings of all agents that replay."""

    temperature: float = setting(
        0.02, "The weight of entropy at the start.", low=1e-12, resets="log_temperature"
    )
    target_entropy: float | None = setting(
        None,
        "The temperature is tuned to hold the policy's entropy here, in nats. Default: -1 for "
        "each dimension of a Box, or 0.6 log(number of actions). Masks shrink it in step with "
        "the log of the number that are allowed.",
        kind=float,
    )


class SAC(TwinCritic):
    """Maximises reward plus `temperature` times entropy.

    With `n_step` above 1, the entropy of the steps in between is left out of the target.
    """

    name = "sac"
    settings_class = SACSettings
    settings: SACSettings

    def build(self) -> None:
        super().build()
        s, size, discrete = self.settings, self.actions.size, self.actions.discrete
        outputs = size if discrete else 2 * size
        self.policy_head = mlp(self.trunks["actor"].output_size, s.head_sizes, outputs, 0.1)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(s.temperature)))
        default = 0.6 * math.log(size) if discrete else -size
        self.target_entropy = default if s.target_entropy is None else s.target_entropy
        if discrete and size > 1 and not 0 < self.target_entropy < math.log(size):
            raise ValueError(
                f"With {size} actions, entropy lies between 0 and {math.log(size):.2f}. "
                f"Choose a target_entropy in between, not {self.target_entropy}."
            )

    def policy_weights(self) -> list[Tensor]:
        return [*super().policy_weights(), self.log_temperature]

    def choose(self, features: Tensor, greedy: bool, allowed: Tensor | None = None) -> Tensor:
        outputs = restricted(self.policy_head(features), allowed)
        if self.actions.discrete:
            policy = Categorical(outputs, self.actions.choices)
            return policy.mode() if greedy else policy.sample()
        return outputs[..., : self.actions.size].tanh() if greedy else squashed_sample(outputs)[0]

    def loss(self, batch: ReplayBatch) -> tuple[Tensor, dict[str, Tensor]]:
        T, mask = len(batch.mask), batch.mask
        actor, critic, target = self.features(batch)
        outputs, temperature = self.policy_head(actor), self.log_temperature.detach().exp()
        allowed = self.allowed(batch.inputs)

        # What the policy is worth, by the lower twin. The actor's loss must not train the critic.
        if self.actions.discrete:  # sum over all actions
            log_probs = restricted(outputs, allowed).log_softmax(-1)
            probs = log_probs.exp()
            entropy = -(probs * log_probs).sum(-1)
            with torch.no_grad():
                target_worth = (probs * self.target_heads(target).amin(0)).sum(-1)
                q = self.q_heads(critic[:T]).amin(0)
            worth = (probs[:T] * q).sum(-1)
        else:  # draw one action
            actions, log_probs = squashed_sample(outputs)
            entropy = -log_probs
            with torch.no_grad():
                target_worth = self.q(self.target_heads, target, actions).amin(0)
            worth = self.q(self.q_heads, critic[:T].detach(), actions[:T], frozen=True).amin(0)

        critic_loss = self.critic_loss(batch, critic, target_worth + temperature * entropy.detach())
        actor_loss = -masked_mean(worth + temperature * entropy[:T], mask)
        mean_entropy = masked_mean(entropy[:T].detach(), mask)
        target_entropy: Tensor | float = self.target_entropy
        if allowed is not None and self.actions.size > 1:  # the same share of what is possible
            possible = masked_mean(allowed[:T].sum(-1).log(), mask)
            target_entropy = target_entropy * possible / math.log(self.actions.size)
        temperature_loss = self.log_temperature * (mean_entropy - target_entropy)
        return critic_loss + actor_loss + temperature_loss, {
            "critic_loss": critic_loss.detach(),
            "actor_loss": actor_loss.detach(),
            "entropy": mean_entropy,
            "temperature": temperature,
        }
