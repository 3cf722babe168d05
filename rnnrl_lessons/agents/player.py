"""Play an agent on one environment, or on a batch of them."""

from typing import Any

import numpy as np
from torch import Tensor

from rnnrl_lessons.agents.acting import Acting
from rnnrl_lessons.envs.batches import to_numpy
from rnnrl_lessons.envs.checking import checked_reward
from rnnrl_lessons.support.settings import whole_number


class Player:
    """Takes raw observations and returns actions that the environment accepts.

    It carries the memory's state and the last action, and applies the agent's normalisation
    without changing it. Call `reset` at the start of each episode.

    Args:
        n_envs: Take and return batches of this size, as a vector environment does.
    """

    def __init__(self, agent: Any, greedy: bool = True, n_envs: int | None = None) -> None:
        self.agent, self.greedy = agent, greedy
        self.n_envs = None if n_envs is None else whole_number("n_envs", n_envs, 1)
        self.reset()

    def reset(self, which: Any = None) -> None:
        """Forget the episode. In a batch, `which` `[B]` may say in which columns."""
        if which is None:
            self._acting = Acting(self.agent, self.n_envs or 1)
            return
        which, acting = np.asarray(to_numpy(which)), self._acting
        if which.dtype != bool or which.shape != acting.starts.shape:
            raise ValueError(f"which must be {len(acting.starts)} bools, got {which!r}.")
        acting.starts = acting.starts | which
        self.state = self.state.masked_fill(self.agent.tensor(which)[:, None], 0)

    @property
    def state(self) -> Tensor:
        """`[B, S]`, the state that the next step will be given."""
        return self._acting.states["actor"]

    @state.setter
    def state(self, state: Tensor) -> None:
        self._acting.states = {"actor": state}

    def act(self, observation: Any, reward: float | None = None, action_mask: Any = None) -> Any:
        """Choose an action.

        Args:
            observation: As the environment gave it.
            reward: What the last action earned. Only an agent that was trained with
                `previous_reward=True` needs it, and not on an episode's first step.
            action_mask: Flags for the allowed actions, if the agent was trained with masks.
        """
        agent, acting = self.agent, self._acting
        if agent.inputs.previous_reward and not acting.starts.all():
            if reward is None:
                raise ValueError(
                    "This agent was trained with previous_reward=True. Call act(observation, "
                    "reward) with the reward of the last step, or reset() if a new episode has "
                    "begun."
                )
            rewards = to_numpy(reward) if self.n_envs else [reward]
            if self.n_envs and np.shape(rewards) != acting.starts.shape:
                raise ValueError(f"reward must be {self.n_envs} numbers, got {reward!r}.")
            acting.note(np.array([*map(checked_reward, rewards)]))
        key = agent.packer.mask_key
        if key and action_mask is None and not agent.packer.mask_is_observed:
            raise ValueError(
                f"This agent was trained with masks. Call act(observation, "
                f"action_mask=info[{key!r}]), with the info that came with the observation."
            )
        if not key and action_mask is not None:
            raise ValueError(
                "This agent was trained without masks. Fine-tune it with them: "
                "train(..., init=agent, action_mask=key)."
            )
        info, acting.agent = {} if action_mask is None else {key: action_mask}, agent
        if self.n_envs:
            none_ended = np.zeros(self.n_envs, bool)
            packed = agent.packer.pack_batch(*to_numpy((observation, info)), none_ended, True)
            return acting.decide(packed, bool(self.greedy))
        packed = agent.packer.pack(observation, info, playing=True)
        chosen = acting.decide(packed[None], bool(self.greedy))[0]
        return chosen.item() if agent.actions.discrete and chosen.ndim == 0 else chosen
