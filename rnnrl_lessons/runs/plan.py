"""How a run was asked to train, and which environment it may be given again."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from rnnrl_lessons.envs.making import EnvSource, function_name
from rnnrl_lessons.support.files import quoted


@dataclass
class Plan:
    """The arguments of `train` that are not the agent's settings.

    Attributes:
        env, eval_env: The id, or `None` if the environment was given as code.
        function, eval_function: The name of that code, or `UNNAMED`. It is never imported.
        unstored: The names in `env_kwargs`, if some were not plain data, so that none is stored.
        clone: `imitate` made the run.
    """

    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    steps: int = 0
    seed: int = 0
    eval_every: int = 0
    eval_episodes: int = 20
    subprocesses: bool = False
    device: str = "cpu"
    threads: int = 1
    tensorboard: bool = False
    unstored: list[str] = field(default_factory=list)
    function: str | None = None
    eval_env: str | None = None
    eval_function: str | None = None
    clone: bool = False

    @property
    def eval_plan(self) -> "Plan | None":
        """A plan that names the task of evaluations, if that is another than of training."""
        named = self.eval_env or self.eval_function
        return Plan(self.eval_env, function=self.eval_function) if named else None

    @property
    def evaluates(self) -> bool:
        return bool(self.eval_every or self.eval_plan)

    def is_own(self, env: EnvSource) -> bool:
        """Whether `env` may be the run's task. Code without a name may always be."""
        name, function = names(env)
        if name or self.env:
            return _bare(name) == _bare(self.env)
        if {function, self.function} & {None, UNNAMED}:
            return True
        if "__main__:" in f"{function}{self.function}":  # from a notebook; it may be in a file now
            return _bare(function) == _bare(self.function)
        return function == self.function

    def task(
        self, given: EnvSource | None, env_kwargs: dict[str, Any] | None, path: Any
    ) -> tuple[EnvSource, dict[str, Any]]:
        """The environment that was `given`, or else the run's, with its own keywords."""
        env = stored_env(self.env, self.function, "env", path) if given is None else given
        env_kwargs = env_kwargs or {}
        if not self.is_own(env):
            return env, env_kwargs
        stored, wanted = self.env_kwargs, self.unstored
        if not isinstance(env, str):  # a vector, lambda or partial may have its arguments already
            takes = inspect.signature(env).parameters if callable(env) else {}
            if not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
                stored = {name: value for name, value in stored.items() if name in takes}
            wanted = [name for name in wanted if name in takes and function_name(env)]
        if missing := [name for name in wanted if name not in env_kwargs]:
            raise ValueError(
                f"The env_kwargs of {path} were given as code or objects, which are not stored. "
                f"Give {', '.join(missing)} again in env_kwargs=, or give a function that "
                "needs none."
            )
        return env, stored | env_kwargs

    def flags(self) -> str:
        """What a command must be told again, since a stored run makes nothing be imported."""
        named = {
            "--env": self.env or self.function,
            "--eval-env": self.eval_env or self.eval_function,
        }
        return "".join(f" {flag} {quoted(x)}" for flag, x in named.items() if x and ":" in x)


UNNAMED = "MODULE:FUNCTION"  # a lambda, a partial or a ready-made vector


def names(env: EnvSource | None) -> tuple[str | None, str | None]:
    """The id of `env`, or else the name of its code."""
    if env is None or isinstance(env, str):
        return env and str(env), None
    return None, function_name(env) or UNNAMED


def stored_env(name: str | None, function: str | None, argument: str, path: Any) -> str:
    """The id that a run names. It may be a stranger's, so only the caller can name a module."""
    flag = f"--{argument.replace('_', '-')}"
    if name is None:
        raise ValueError(
            f"{path} names no environment: one that was given as code is not stored. Give it "
            f"again: `{flag} {quoted(function or UNNAMED)}`, or from Python `{argument}=`."
        )
    if ":" in name and _bare(name) not in gym.registry:
        raise ValueError(
            f"{path} asks to import {name.split(':')[0]!r}, and a stored run imports nothing by "
            f"itself. If you trust that module, add `{flag} {quoted(name)}`, or from Python "
            f"`{argument}={name!r}`."
        )
    return _bare(name)


def _bare(name: str | None) -> str:
    """Without its module."""
    return (name or "").rpartition(":")[2]
