"""Make an environment from what the caller gave, and refuse one that cannot be trained on."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rnnrl_lessons.envs.checking import API

EnvSource = str | Callable[..., Any] | VectorEnv

_SEEDS = 2**30  # a simulator adds each column's number to a seed, and keeps the sum in a C int


def make_env(source: EnvSource, kwargs: dict[str, Any] | None = None) -> Any:
    """Make one environment, or a vector of them, from an id, a `module:id`, or a function."""
    env: Any
    if isinstance(source, str):
        try:
            env = gym.make(source, **{"disable_env_checker": True, **(kwargs or {})})
        except (gym.error.Error, ModuleNotFoundError) as error:
            raise ValueError(
                f"Cannot make the environment {source!r}: {error} "
                "If a package registers it, write its id as 'package:id'."
            ) from error
    elif callable(source):
        env = source(**(kwargs or {}))
    else:
        raise TypeError(
            "env must be a Gymnasium id, a vector environment, or a function that makes a new "
            f"environment at each call, such as `lambda: MyEnv()`. Got {type(source).__name__}."
        )
    if not isinstance(env, gym.Env | VectorEnv):
        hint = API if hasattr(env, "step") else "Return the environment itself."
        raise TypeError(f"env must make a gymnasium.Env, got {type(env).__name__}. {hint}")
    columns = getattr(env.unwrapped, "num_envs", 1)
    if not isinstance(env, VectorEnv) and (columns > 1 or hasattr(env.unwrapped, "is_vector_env")):
        env.close()
        raise TypeError(
            f"{type(env.unwrapped).__name__} steps a batch of {columns}, but is no "
            "gymnasium.vector.VectorEnv. Wrap it in one that declares its autoreset mode, and "
            "that gives each episode's final observation."
        )
    return env


def opened_env(source: EnvSource, kwargs: dict[str, Any] | None = None) -> AbstractContextManager:
    """`make_env`, and close it afterwards. A vector that is given ready-made is left open."""
    if not isinstance(source, VectorEnv):
        return closing(make_env(source, kwargs))
    if kwargs:
        raise ValueError("env_kwargs cannot reach a vector that is made already. Give a function.")
    return nullcontext(source)


def portable(function: Callable, source: EnvSource) -> Callable:
    """`function` for any process, even one that never saw a script register the id `source`."""
    spec = gym.registry.get(source) if isinstance(source, str) else None
    return partial(_call_with_spec, function, spec)


def _call_with_spec(function: Callable, spec: Any) -> Any:
    if spec is not None:
        gym.registry.setdefault(spec.id, spec)
    return function()


def env_seeds(seed: int, count: int, purpose: int) -> list[int]:
    """Seeds that neighbouring values of `seed`, and other purposes, do not share.

    `purpose` is 0 for collecting, 1 for evaluating, and from 2 up for each stretch of a run.
    """
    return (np.random.SeedSequence([seed, purpose]).generate_state(count) % _SEEDS).tolist()


def function_name(source: EnvSource) -> str | None:
    """`module:function`, as a command would be given it. An id has none, and nor has a lambda."""
    name, module = getattr(source, "__qualname__", ""), getattr(source, "__module__", None)
    if module == "__main__" and (script := getattr(sys.modules[module], "__file__", None)):
        module = Path(script).stem
    return f"{module}:{name}" if name.isidentifier() else None
