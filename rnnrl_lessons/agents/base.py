"""What the training loop asks of an agent, and the parts that all four share."""

import math
import warnings
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rnnrl_lessons.agents.player import Player
from rnnrl_lessons.agents.sizing import check_fits
from rnnrl_lessons.agents.statistics import add_statistics, take_statistics
from rnnrl_lessons.buffers.batch import States, Step
from rnnrl_lessons.encoders import Trunk, make_encoder
from rnnrl_lessons.envs.packing import Packer
from rnnrl_lessons.envs.spaces import Actions, Observations
from rnnrl_lessons.heads import Categorical, restricted
from rnnrl_lessons.inputs import Inputs, RewardScale
from rnnrl_lessons.memories import make_memory
from rnnrl_lessons.support.settings import Settings

_MOST_SKIPPED_IN_A_ROW = 10


class Agent(nn.Module):
    """An agent acts (`act`, `explore`), is shown the result (`observe`), and has a `loss`.

    To change how one learns, subclass it, override `loss` or `batches`, and give the class to
    `train`.

    Attributes:
        trunks: The memories that are trained, by name, each with its encoder. `"actor"` is the
            one that chooses actions.
        joint_actions: Whether all combinations of a multiple action are numbered as one choice.
        inputs: Builds the networks' inputs, and holds the normalisation, which is part of
            `state_dict`.
        progress: The share of the run that has been learned from, from 0 to 1.
        pending: How many of the steps that it has observed wait to be learned from, and would be
            lost if the run stopped now.
        taught: It began the run with weights that had learned before.
        updates, skipped: How many gradient steps were taken, and how many left out.
    """

    name: ClassVar[str]
    settings_class: ClassVar[type[Settings]]
    joint_actions: ClassVar[bool] = False
    settings: Any
    policy_head: nn.Module
    _anchor: Tensor

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, **settings: Any
    ) -> None:
        super().__init__()
        self.settings = s = self.settings_class.of(settings)
        self.observations = Observations(observation_space, s.quirks)
        self.actions = Actions(action_space, self.joint_actions)
        self.packer = Packer(self.observations, self.actions, s.action_mask, *s.critic_extras)
        check_fits(s, self.observations, steps=0)
        # The last action is one step of memory, so an agent without memory goes without it.
        last_action = s.memory != "none" if s.previous_action is None else s.previous_action
        self.inputs = Inputs(
            self.observations,
            self.actions,
            s.normalize_observations,
            last_action,
            s.previous_reward,
            self.packer,
            s.cells,
            s.axis,
        )
        self.reward_scale = RewardScale(s.gamma)
        self.trunks: Any = nn.ModuleDict()
        self.register_buffer("_anchor", torch.zeros(()), persistent=False)  # moves with the weights
        self.register_state_dict_post_hook(add_statistics)
        self.register_load_state_dict_pre_hook(take_statistics)
        self.progress, self.updates, self.skipped, self._skipped_in_a_row = 0.0, 0, 0, 0
        self.pending, self.taught = 0, False
        self.build()

    def build(self) -> None:
        """Make the networks."""
        raise NotImplementedError

    def choose(self, features: Tensor, greedy: bool, allowed: Tensor | None = None) -> Tensor:
        """The actions `[B, ...]` for the actor's features `[B, H]`, among `allowed` `[B, A]`."""
        raise NotImplementedError

    def explore(
        self, features: States, starts: Tensor, allowed: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Training's actions `[B, ...]` and extras `[B]`, for features `[B, H]`, `starts` `[B]`."""
        raise NotImplementedError

    def observe(self, step: Step) -> dict[str, Tensor]:
        """Store a step, and learn if it is time to. Returns diagnostics if it learned."""
        raise NotImplementedError

    def finish(self) -> dict[str, Tensor]:
        """The run ends: learn from the `pending` steps. Returns diagnostics if there were any."""
        return {}

    def loss(self, batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """The scalar to minimise, and named scalars to log."""
        raise NotImplementedError

    def cloning_errors(self, features: Tensor, labels: Tensor, allowed: Tensor | None) -> Tensor:
        """`[T, B]`: how far the actor, with `features` `[T, B, H]`, is from actions `labels`."""
        if self.actions.discrete:
            policy = Categorical(self.preferences(features, allowed), self.actions.choices)
            return -policy.log_prob(labels)
        return (self.choose(features, greedy=True) - labels).square().mean(-1)

    def preferences(self, features: Tensor, allowed: Tensor | None) -> Tensor:
        """Logits or Q-values `[..., A]` of discrete actions, for `features` `[..., H]`."""
        return restricted(self.policy_head(features), allowed)

    def policy_weights(self) -> list[Tensor]:
        """Those that `critic_first` holds still."""
        return [*self.trunks["actor"].parameters(), *self.policy_head.parameters()]

    def check_size(self, steps: int) -> None:
        """Refuse to train for `steps` steps if that cannot fit into RAM."""
        check_fits(self.settings, self.observations, steps, self.trunks["actor"].memory)

    def buffers_to_store(self) -> list[Any]:
        """What a checkpoint keeps so that training can go on. Each has a `state_dict`."""
        return []

    def reset_targets(self) -> None:
        """Make each target network a copy of its online network."""

    def make_trunk(self, memory: Any = None, extra_inputs: int = 0) -> Trunk:
        """A new encoder and memory, as the settings say unless `memory` is given."""
        s = self.settings
        kind, shape = memory or s.memory, (s.hidden_size, s.layers, s.frames, s.context)
        inputs = self.inputs.actor_size + extra_inputs
        trunk = Trunk(
            make_encoder(self.observations, inputs, s),
            inputs,
            lambda size: make_memory(kind, size, *shape, s.time_scale),
        )
        if s.encoder or callable(kind):
            trunk.refuse_randomness()
        return trunk

    def allowed(self, inputs: Tensor) -> Tensor | None:
        """The action mask `[..., A]` in `inputs` `[..., F]`, if any. Padding allows everything."""
        size = self.packer.mask_size
        return inputs[..., -size:] == 0 if size else None

    def fresh_states(self, count: int) -> States:
        """Zeros `[count, S]` for each trunk."""
        return {
            name: torch.zeros(count, trunk.state_size, device=self.device)
            for name, trunk in self.trunks.items()
        }

    def advance(self, inputs: Tensor, states: States, starts: Tensor) -> tuple[States, States]:
        """Move the trunks named in `states` on by one step of `inputs` `[B, F]`, `starts` `[B]`.

        Returns:
            Each one's features `[B, H]` and its new state.
        """
        features, after = {}, {}
        for name, state in states.items():
            outputs, after[name] = self.trunks[name](inputs[None], state, starts[None])
            features[name] = outputs[0]
        return features, after

    def act(
        self, inputs: Tensor, state: Tensor, starts: Tensor, greedy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Play one step: `inputs` `[B, F]`, the actor's `state` `[B, S]`, `starts` `[B]`."""
        features, states = self.advance(inputs, {"actor": state}, starts)
        actions = self.choose(features["actor"], greedy, allowed=self.allowed(inputs))
        return actions, states["actor"]

    def player(self, greedy: bool = True, n_envs: int | None = None) -> Player:
        """Something that plays one raw environment, or a batch, and carries the state for you."""
        return Player(self, greedy, n_envs)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self._anchor.device

    @property
    def annealed(self) -> float:
        """Falls from 1 to 0 over the run, or stays at 1 with `anneal=False`."""
        return 1 - self.progress if self.settings.anneal else 1.0

    @property
    def actor_pace(self) -> float:
        """0 for the share `critic_first` of the run. Over as long again, it rises to 1."""
        wait = self.settings.critic_first
        return min(max(self.progress / wait - 1, 0), 1) if wait else 1.0

    @cached_property
    def optimizer(self) -> torch.optim.Adam:
        """Adam, with a group of weights for each learning rate. Made on first use."""
        s = self.settings
        memory = {p for trunk in self.trunks.values() for p in trunk.memory.parameters()}
        waiting = set(self.policy_weights() if s.critic_first else [])
        groups: dict[tuple[float, bool], list[Tensor]] = {}
        for weights in self.parameters():
            own_rate = weights in memory and s.memory_learning_rate is not None
            rate = s.memory_learning_rate if own_rate else s.learning_rate
            if weights.requires_grad:
                groups.setdefault((rate, weights in waiting), []).append(weights)
        rated = [
            {"params": each, "lr": rate, "initial_lr": rate, "waits": waits}
            for (rate, waits), each in groups.items()
        ]
        return torch.optim.Adam(rated, eps=s.adam_epsilon, fused=True)

    def update(self, batch: Any) -> dict[str, Tensor]:
        """Take one gradient step on `loss(batch)`, unless the gradient is not finite."""
        weights = [p for group in self.optimizer.param_groups for p in group["params"]]
        for each in weights:
            each.grad = None
        loss, diagnostics = self.loss(batch)
        loss.backward()
        norm = nn.utils.get_total_norm([p.grad for p in weights if p.grad is not None])
        # Clipping would multiply an infinite gradient by 0, and put NaN into the weights.
        if not math.isfinite(norm):
            self._skip()
            return {}
        if float(norm) > self.settings.max_grad_norm:
            nn.utils.clip_grads_with_norm_(weights, self.settings.max_grad_norm, norm)
        for group in self.optimizer.param_groups:
            pace = self.actor_pace if group.get("waits") else 1
            group["lr"] = group["initial_lr"] * self.annealed * pace
        self.optimizer.step()
        for name, trunk in self.trunks.items():
            if name != "actor" or self.actor_pace:
                trunk.memory.after_update()
        self.updates, self._skipped_in_a_row = self.updates + 1, 0
        return {"loss": loss.detach(), "grad_norm": norm, **diagnostics}

    def _skip(self) -> None:
        self.skipped += 1
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
            raise FloatingPointError(
                f"The gradient was NaN or infinite in {self._skipped_in_a_row} updates in a row. "
                "Lower learning_rate or sequence_length, keep normalisation on, and look for a "
                "log or a division in the loss that can meet 0."
            )
        message = "Skipped an update whose gradient was NaN or infinite; the weights are unharmed."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
