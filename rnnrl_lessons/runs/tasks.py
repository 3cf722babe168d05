"""The environments of a run: the one that it trains in, and the one that it is tested in."""

from contextlib import ExitStack
from typing import Any, Self

from gymnasium.vector import VectorEnv

from rnnrl_lessons.agents import Agent
from rnnrl_lessons.envs import wrapped
from rnnrl_lessons.envs.making import EnvSource, make_env, opened_env
from rnnrl_lessons.envs.singles import SAME_ENV
from rnnrl_lessons.runs.checkpoints import is_plain, plain
from rnnrl_lessons.runs.plan import Plan, names, stored_env


class Tasks(ExitStack):
    """Call `open` and `check`, which refuse before training what would fail during it.

    Attributes:
        tested: The environment of evaluations, and its keywords.
        first: The first environment. It shows the spaces, and then helps to train.
    """

    def __init__(
        self, env: EnvSource, env_kwargs: dict[str, Any], eval_env: EnvSource | None = None
    ) -> None:
        super().__init__()
        self.env, self.env_kwargs, self.eval_env = env, env_kwargs, eval_env
        self.tested = (env, env_kwargs) if eval_env is None else (eval_env, {})

    @classmethod
    def of_run(cls, plan: Plan, env: Any, env_kwargs: Any, eval_env: Any, path: Any) -> Self:
        """Those that are given, and for the others what the run at `path` names."""
        if eval_env is None and plan.eval_plan:
            eval_env = stored_env(plan.eval_env, plan.eval_function, "eval_env", path)
        return cls(*plan.task(env, env_kwargs, path), eval_env)

    def open(self, plan: Plan) -> Any:
        """Make `plan` name these tasks, and return the first environment."""
        if not (isinstance(self.env, str) and plan.is_own(self.env) and ":" not in self.env):
            plan.env, plan.function = names(self.env)  # an id keeps the module that it had
        plan.eval_env, plan.eval_function = names(self.eval_env)
        plan.env_kwargs, plan.unstored = self.env_kwargs, []
        self.first = self.enter_context(opened_env(self.env, self.env_kwargs))
        if isinstance(self.first, VectorEnv):
            wrapped.autoreset_mode(self.first)
            if plan.subprocesses:
                raise ValueError("A vector environment steps itself. Leave subprocesses out.")
        return self.first

    def check(self, agent: Agent, plan: Plan) -> None:
        agent.packer.check(self.first)
        if isinstance(self.first, VectorEnv) and self.first.num_envs != agent.settings.n_envs:
            raise ValueError(
                f"The run has {agent.settings.n_envs} environments, but the vector has "
                f"{self.first.num_envs}. Make them agree, or start a new run with init=."
            )
        if plan.evaluates:
            self._check_tested(agent)
        if plan.subprocesses:
            self.close()  # each process makes its own

    def _check_tested(self, agent: Agent) -> None:
        """Evaluation resets its environment, so that must not be one that trains."""
        source, kwargs = self.tested
        if source is self.first:
            raise ValueError("Evaluating needs a second vector. Give a function, or eval_env.")
        second = source if isinstance(source, VectorEnv) else make_env(source, kwargs)
        if second.unwrapped is self.first.unwrapped:
            raise ValueError(SAME_ENV)
        with ExitStack() as made:
            if second is not source:
                made.callback(second.close)
            agent.packer.check(second)
            wrapped.refuse_own_statistics(second)
            if isinstance(second, VectorEnv):
                wrapped.autoreset_mode(second)

    def differ_from(self, plan: Plan) -> bool:
        """Whether the names show that evaluations will play another task than those of `plan`."""
        if self.eval_env is not None:
            return plan.eval_plan is None or not plan.eval_plan.is_own(self.eval_env)
        given = {k: plain(x) for k, x in self.env_kwargs.items() if k not in plan.unstored}
        changed = (not is_plain(x) or x != plan.env_kwargs.get(k, ...) for k, x in given.items())
        return not plan.is_own(self.env) or any(changed)
