"""Recurrent PPO (after Schulman et al. 2017).

Memory changes plain PPO in four places: states are stored while acting, minibatches are made
of whole sequences, the loss unrolls each from its stored state, and a time limit is valued with
the state that saw the episode.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rnnrl_lessons.agents.base import Agent
from rnnrl_lessons.agents.predicting import prediction_error, prediction_setting
from rnnrl_lessons.buffers.batch import Batch, States, Step, chosen_steps
from rnnrl_lessons.buffers.rollout import Rollout, RolloutBatch, gae, shuffled, to_sequences
from rnnrl_lessons.heads import Categorical, Gaussian, mlp, restricted
from rnnrl_lessons.sequences import masked_mean, masked_normalize
from rnnrl_lessons.support.settings import Settings, setting

_FURTHEST_MEAN = 1.2  # of a Box action, whose bounds are -1 and 1


@dataclass(frozen=True, kw_only=True)
class PPOSettings(Settings):
    """What PPO can be told, beside the settings of all agents."""

    rollout_length: int = setting(32, "Steps of each environment between updates.", low=1)
    sequence_length: int | None = setting(
        None, "How far the gradient goes back. Default: rollout_length.", kind=int, low=1
    )
    start_state: str = setting("stored", "A sequence's first state.", words=("stored", "zero"))
    critic: str = setting(
        "separate",
        "The critic's memory. A detached critic reads the actor's, but does not train it.",
        words=("separate", "shared", "detached", "memoryless"),
    )
    critic_info: str | None = setting(
        None, "The key of info that holds extra inputs for the critic alone.", kind=str
    )
    critic_info_size: int | None = setting(
        None, "How many numbers those are. Default: as many as the first reset gives.", int, low=1
    )
    activation: str = setting(
        "tanh", "Of the heads' hidden layers.", words=("tanh", "relu"), init="refused"
    )
    epochs: int = setting(6, "Passes over each rollout.", low=1)
    minibatches: int = setting(2, "Gradient steps in a pass; at most one for each sequence.", low=1)
    gae_lambda: float = setting(0.95, "Higher trusts rewards more and values less.", low=0, high=1)
    clip_range: float = setting(0.2, "How far a probability ratio may move from 1.", low=0)
    normalize_advantages: bool = setting(
        False,
        "Standardise each minibatch's advantages. Once a task is solved, that magnifies noise.",
    )
    value_weight: float = setting(0.5, "Weight of the critic's loss.", low=0)
    entropy_weight: float = setting(0.02, "Weight of the reward for staying random.", low=0)
    barrier_weight: float = setting(
        0.0, "Weight of a log barrier, which keeps every discrete action possible.", low=0
    )
    prediction_weight: float = prediction_setting()
    initial_std: float = setting(
        0.6, "Noise on Box actions at first; 1 is half the range.", low=1e-6, resets="log_std"
    )
    noise_correlation: float = setting(
        0.0, "Correlation of that noise from one step to the next.", low=0, high=1
    )

    @property
    def learning_length(self) -> int:
        """`sequence_length`, with its default filled in."""
        return self.sequence_length or self.rollout_length

    @property
    def critic_extras(self) -> tuple[str | None, int]:
        return self.critic_info, self.critic_info_size or 0

    def for_columns(self, count: int) -> dict[str, Any]:
        """Minibatches keep about their size, and sequences their length."""
        minibatches = max(1, round(self.minibatches * count / self.n_envs))
        return {"n_envs": count, "minibatches": minibatches}

    def steps_held(self, steps: int) -> dict[tuple[str, str], float]:
        """Each step of a rollout is held as it came, stacked, and in its minibatch."""
        rollout = min(self.rollout_length * self.n_envs, steps)
        return {("a rollout", "n_envs or rollout_length"): (2 + 1 / self.minibatches) * rollout}

    def __post_init__(self) -> None:
        super().__post_init__()
        if (length := self.learning_length) > self.rollout_length:
            raise ValueError(
                f"sequence_length={length} is longer than rollout_length={self.rollout_length}. "
                "Shorten the one or lengthen the other."
            )
        if self.critic_info and self.critic in ("shared", "detached"):
            raise ValueError(
                f"critic_info cannot go with critic={self.critic!r}: the actor would see it "
                "through the memory that they share. Use critic='separate'."
            )


class PPO(Agent):
    """Collects a rollout, then takes `epochs` passes over its `batches`, minimising `loss`."""

    name = "ppo"
    settings_class = PPOSettings
    settings: PPOSettings

    def build(self) -> None:
        s = self.settings
        if bool(s.critic_info) != bool(s.critic_info_size):
            raise ValueError("critic_info and critic_info_size go together. train finds the size.")
        self.trunks["actor"] = self.make_trunk()
        self.critic_name = "actor" if s.critic in ("shared", "detached") else "critic"
        if self.critic_name == "critic":
            kind = "none" if s.critic == "memoryless" else None
            extra = {"extra_inputs": s.critic_info_size} if s.critic_info_size else {}
            self.trunks["critic"] = self.make_trunk(kind, **extra)
        actor, critic = self.trunks["actor"], self.trunks[self.critic_name]
        activation = nn.Tanh if s.activation == "tanh" else nn.ReLU
        self.policy_head = mlp(actor.output_size, s.head_sizes, self.actions.size, 0.01, activation)
        self.value_head = mlp(critic.output_size, s.head_sizes, 1, 1.0, activation)
        if not self.actions.discrete:
            self.log_std = nn.Parameter(torch.full(self.actions.shape, s.initial_std).log())
        if s.prediction_weight:
            self.predictor = nn.Linear(actor.output_size, self.inputs.seen_size)
        self._steps: list[Step] = []
        self._noise: Tensor | None = None

    def policy(self, features: Tensor, allowed: Tensor | None = None) -> Categorical | Gaussian:
        """The distribution for the actor's features `[..., H]`, over `allowed` `[..., A]`."""
        if self.actions.discrete:
            return Categorical(
                restricted(self.policy_head(features), allowed), self.actions.choices
            )
        mean = self.policy_head(features)
        if self.actions.bounded:
            # Far beyond a bound, every draw is clipped to one action, and exploration ends.
            mean = _FURTHEST_MEAN * (mean / _FURTHEST_MEAN).tanh()
        return Gaussian(mean, self.log_std)

    def value(self, features: States) -> Tensor:
        """Values `[...]` from the trunks' features `[..., H]`."""
        read = features[self.critic_name]
        detached = self.settings.critic == "detached"
        return self.value_head(read.detach() if detached else read).squeeze(-1)

    def policy_weights(self) -> list[Tensor]:
        return super().policy_weights() + ([] if self.actions.discrete else [self.log_std])

    # Acting

    def choose(self, features: Tensor, greedy: bool, allowed: Tensor | None = None) -> Tensor:
        policy = self.policy(features, allowed=allowed)
        return policy.mode() if greedy else policy.sample()

    def explore(
        self, features: States, starts: Tensor, allowed: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        policy = self.policy(features["actor"], allowed=allowed)
        if isinstance(policy, Gaussian):
            actions = policy.sample(self._next_noise(torch.randn_like(policy.mean), starts))
        else:
            actions = policy.sample()
        return actions, {"log_probs": policy.log_prob(actions), "values": self.value(features)}

    def _next_noise(self, fresh: Tensor, starts: Tensor) -> Tensor:
        """From `fresh` noise `[B, D]` and `starts` `[B]`, noise that lingers within an episode.

        At each step it is still standard normal. The loss scores each action by that normal
        alone, which biases the gradient; in exchange, the agent tries pushes that last. So the
        correlation is annealed like the step size, and the end of a run is free of that bias.
        """
        kept = self.settings.noise_correlation * self.annealed
        if kept and self._noise is not None and self._noise.shape == fresh.shape:
            lingering = kept * self._noise + (1 - kept**2) ** 0.5 * fresh
            fresh = torch.where(starts[:, None], fresh, lingering)
        self._noise = fresh
        return fresh

    # Learning

    def observe(self, step: Step) -> dict[str, Tensor]:
        self._steps.append(step)
        self.pending += int(step.acted.sum())
        return self.finish() if len(self._steps) == self.settings.rollout_length else {}

    def finish(self) -> dict[str, Tensor]:
        steps, self._steps, self.pending = self._steps, [], 0
        return self.learn(self.make_rollout(steps)) if steps else {}

    def learn(self, rollout: Rollout) -> dict[str, Tensor]:
        """Run all epochs on a rollout. Returns the diagnostics of the last update."""
        advantages, diagnostics = self.advantages(rollout), {}
        for _ in range(self.settings.epochs):
            for batch in self.batches(rollout, advantages):
                diagnostics = self.update(batch)
        return diagnostics

    @torch.no_grad()
    def make_rollout(self, steps: list[Step]) -> Rollout:
        """Stack steps along time, and value what each of them led to."""
        arrays = {
            name: self.tensor(np.stack([getattr(step, name) for step in steps]))
            for name in ("starts", "actions", "rewards", "terminated", "truncated", "acted")
        }
        arrays["rewards"] = arrays["rewards"] / self.reward_scale.divisor

        # A step usually leads to the row below it. The last row has none, and below a time limit
        # stands another episode, so what those steps led to is valued apart.
        values = torch.stack([step.extras["values"] for step in steps])
        next_values = values.roll(-1, dims=0)
        apart = arrays["truncated"].clone()
        apart[-1] = True
        next_values[apart] = self.next_value(chosen_steps(steps, apart))

        return Rollout(
            inputs=torch.stack([step.inputs for step in steps]),
            states={name: torch.stack([s.states[name] for s in steps]) for name in self.trunks},
            log_probs=torch.stack([step.extras["log_probs"] for step in steps]),
            values=values,
            next_values=next_values,
            **arrays,
        )

    def next_value(self, step: Step) -> Tensor:
        """The value `[B]` of what `step` led to, seen with the episode's own state."""
        no_start = np.zeros_like(step.starts)
        inputs = self.inputs(step.next_observations, step.actions, step.rewards, no_start)
        # The advanced state is dropped: keeping it would show the memory one observation twice.
        features, _ = self.advance(self.tensor(inputs), step.next_states, self.tensor(no_start))
        return self.value(features)

    def advantages(self, rollout: Rollout) -> Tensor:
        """`[T, B]`, not yet normalised."""
        r, s = rollout, self.settings
        return gae(
            r.rewards, r.values, r.next_values, r.terminated, r.truncated, s.gamma, s.gae_lambda
        )

    def batches(self, rollout: Rollout, advantages: Tensor) -> Iterator[RolloutBatch]:
        """One epoch's minibatches, for `advantages` `[T, B]`."""
        s = self.settings
        sequences = to_sequences(rollout, advantages, s.learning_length)
        if s.start_state == "zero":
            sequences = replace(sequences, states=self.fresh_states(sequences.mask.shape[1]))
        return shuffled(sequences, s.minibatches)

    def unroll(self, batch: Batch) -> States:
        """Replay a batch with today's weights: each trunk's features `[T, B, H]`."""
        return {
            name: trunk(batch.inputs, batch.states[name], batch.starts)[0]
            for name, trunk in self.trunks.items()
        }

    def forward(
        self, batch: Batch, features: States | None = None
    ) -> tuple[Categorical | Gaussian, Tensor]:
        """The policy and the values at each step `[T, B]`, from the batch's `unroll`."""
        features = features or self.unroll(batch)
        policy = self.policy(features["actor"], allowed=self.allowed(batch.inputs))
        return policy, self.value(features)

    def loss(self, batch: RolloutBatch) -> tuple[Tensor, dict[str, Tensor]]:
        s, mask = self.settings, batch.mask
        policy, values = self(batch, features := self.unroll(batch))
        advantages = batch.advantages
        if s.normalize_advantages:
            advantages = masked_normalize(advantages, mask)

        log_ratio = torch.where(mask, policy.log_prob(batch.actions) - batch.log_probs, 0)
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - s.clip_range, 1 + s.clip_range)
        gain = torch.min(ratio * advantages, clipped * advantages)
        value_error = (values - batch.returns).square()
        entropy = policy.entropy()

        loss = masked_mean(s.value_weight * value_error - gain - s.entropy_weight * entropy, mask)
        if s.barrier_weight and isinstance(policy, Categorical):
            loss = loss + s.barrier_weight * masked_mean(policy.barrier(), mask)
        if weight := s.prediction_weight:
            loss = loss + weight * prediction_error(self.predictor, features["actor"], batch)
        return loss, _diagnostics(value_error, entropy, log_ratio, ratio != clipped, mask)


@torch.no_grad()
def _diagnostics(
    value_error: Tensor, entropy: Tensor, log_ratio: Tensor, clipped: Tensor, mask: Tensor
) -> dict[str, Tensor]:
    """What is logged: masked means, all in one go. Every argument is `[T, B]`."""
    kl = log_ratio.exp() - 1 - log_ratio
    means = torch.stack([value_error, entropy, kl, clipped]).where(mask, 0).sum((1, 2))
    return dict(zip(("value_loss", "entropy", "kl", "clipped"), means / mask.sum().clamp(min=1)))
