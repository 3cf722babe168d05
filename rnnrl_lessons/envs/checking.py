"""Check what one environment returns, and name the cause if it is not what Gymnasium asks for."""

import traceback
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rnnrl_lessons.envs.spaces import LARGEST

API = (
    "Gymnasium's reset(seed=, options=) returns (observation, info), and its step returns "
    "(observation, reward, terminated, truncated, info): is a return missing? If this is the old "
    "Gym API, port the environment, or wrap it with the shimmy package."
)


def checked_reset(env: gym.Env, **options: Any) -> tuple[Any, dict]:
    result = _call_env(env.reset, **options)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError(f"The environment's reset did not return a pair. {API}")
    return result


def checked_step(env: gym.Env, action: Any) -> tuple[Any, float, bool, bool, Any]:
    result = _call_env(env.step, action)
    if not isinstance(result, tuple | list):
        raise TypeError(f"The environment's step returned {result!r}. {API}")
    if len(result) != 5:
        raise TypeError(f"The environment's step returned {len(result)} values. {API}")
    observation, reward, terminated, truncated, info = result
    try:
        return observation, checked_reward(reward), bool(terminated), bool(truncated), info
    except ValueError:
        if np.size(terminated) == np.size(truncated) == 1:
            raise
        raise TypeError(
            f"The environment's terminated and truncated must each be one bool, got "
            f"{terminated!r} and {truncated!r}."
        ) from None


def checked_reward(given: Any) -> float:
    try:
        reward = float(given.item() if isinstance(given, np.ndarray) else given)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"The environment gave the reward {given!r}. A reward must be one number: 0 if "
            "there is none, or a weighted sum if there are several."
        ) from None
    if not abs(reward) <= LARGEST:
        raise ValueError(
            f"The environment gave the reward {reward}. Rewards cannot be NaN or infinite, or "
            f"beyond {LARGEST:.1e}: look for a division by zero or a simulation that blew up."
        )
    return reward


def _call_env(method: Callable, *args: Any, **kwargs: Any) -> Any:
    """An error from the call itself, or from a wrapper that unpacks its result, is the API's."""
    try:
        return method(*args, **kwargs)
    except (TypeError, ValueError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        passing_on = frame.f_code.co_name in ("reset", "step", "_call_env")
        module = frame.f_globals.get("__name__", "")
        if passing_on and module.startswith((__name__, "gymnasium.core", "gymnasium.wrappers")):
            raise TypeError(
                f"The environment's {method.__name__} failed: {error}. {API}"
            ) from error
        raise
