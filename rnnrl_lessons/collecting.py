"""The loop that collects: let an agent explore its environments, one step of all at a time."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from rnnrl_lessons.agents import Agent
from rnnrl_lessons.agents.acting import Acting
from rnnrl_lessons.buffers.batch import Step
from rnnrl_lessons.envs.making import EnvSource, env_seeds, make_env, opened_env, portable
from rnnrl_lessons.envs.stepping import Envs


class Collector(Acting):
    """Carries what must outlive a step: each memory's state, the last action and reward.

    Args:
        env: An id or a function, of which `agent.settings.n_envs` are made. Or a vector
            environment, or a function that makes one.
        normalize: Let the agent's normalisation follow the data, as it does in training.
        first: One that `env` has made already, to be used and left open.

    Example:
        `steps = [collector.step() for _ in range(32)]` is a rollout that nothing has learned from.
    """

    def __init__(
        self,
        agent: Agent,
        env: EnvSource,
        seed: int = 0,
        env_kwargs: dict[str, Any] | None = None,
        subprocesses: bool = False,
        normalize: bool = False,
        first: Any = None,
    ) -> None:
        make, count = portable(partial(make_env, env, env_kwargs), env), agent.settings.n_envs
        with ExitStack() as opened:
            first = opened.enter_context(opened_env(env, env_kwargs)) if first is None else first
            self.envs = opened.enter_context(Envs(first, make, count, agent.packer, subprocesses))
            self.envs.reset(env_seeds(seed, count, purpose=0))
            self._opened = opened.pop_all()
        super().__init__(agent, self.envs.count)
        self.normalize = normalize

    def step(self) -> Step:
        """Play one step of every environment."""
        agent, observations = self.agent, self.envs.observations
        starts, before = self.starts, self.states
        if self.normalize:
            agent.inputs.update(observations[self.envs.acting], critic_only=not agent.actor_pace)
        outcome = self.envs.step(self.explore(observations))
        self.note(outcome.rewards, self.envs.starts)
        if self.normalize and agent.settings.normalize_rewards:
            agent.reward_scale.update(outcome.rewards, starts, outcome.acted)
        return Step(
            observations=observations,
            inputs=self.inputs,
            starts=starts,
            states=before,
            actions=self.actions,
            extras=self.extras,
            next_states=self.states,
            **vars(outcome),
        )

    def close(self) -> None:
        """Close the environments."""
        self._opened.close()
