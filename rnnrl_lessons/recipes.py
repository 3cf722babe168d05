"""Settings that work: for each of the book's tasks, for a known gap, and for a task that is new.

They were chosen on seeds from 100 up; the reported seeds are 0 to 4.
"""

from typing import Any

import gymnasium as gym

from rnnrl_lessons.agents import agent_class
from rnnrl_lessons.support.settings import suggest, whole_number

_CARTPOLE, _PENDULUM = "rnnrl/CartPoleNoVel-v1", "rnnrl/PendulumNoVel-v1"
_MAZE, _CORRIDOR = "rnnrl/TMaze-v0", "rnnrl/Corridor-v0"

TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", _CARTPOLE): {"entropy_weight": 0.007},
    ("ppo", _PENDULUM): {
        "n_envs": 8,
        "rollout_length": 200,
        "sequence_length": 20,
        "epochs": 15,
        "minibatches": 4,
        "critic": "shared",
        "value_weight": 1,
        "head_sizes": (128, 128),
        "activation": "relu",
        "previous_action": False,
        "gamma": 0.97,
        "gae_lambda": 0.9,
        "entropy_weight": 0.002,
        "initial_std": 0.8,
        "noise_correlation": 0.8,
        "learning_rate": 2e-3,
    },
    ("ppo", "rnnrl/MountainCarContinuousNoVel-v0"): {
        "rollout_length": 256,
        "sequence_length": 32,
        "epochs": 4,
        "minibatches": 4,
        "previous_action": False,
        "gamma": 0.999,
        "normalize_advantages": True,
        "entropy_weight": 0,
        "noise_correlation": 0.95,
        "learning_rate": 1e-3,
    },
    # With the defaults, PPO can become sure of one turn before it has learned to keep the cue.
    ("ppo", _MAZE): {"entropy_weight": 0.1, "gae_lambda": 0.8, "critic": "shared"},
    # With little exploration, DRQN can settle for a pole that leans ever further.
    ("drqn", _CARTPOLE): {"update_every": 32, "batch_size": 32, "n_step": 8, "epsilon": 0.4},
    ("drqn", _MAZE): {"tau": 0.1, "epsilon": 0.08, "previous_action": False},
    ("drqn", _CORRIDOR): {"sequence_length": 10, "burn_in": 8, "n_step": 1, "batch_size": 32},
    ("sac", _CARTPOLE): {"n_step": 8, "update_every": 24, "gamma": 0.995},
    ("sac", _CORRIDOR): {"sequence_length": 10, "burn_in": 8, "n_step": 1, "batch_size": 32},
    ("sac", _PENDULUM): {"gamma": 0.97, "n_envs": 12, "update_every": 12},
    ("td3", _PENDULUM): {"gamma": 0.97, "n_envs": 12, "update_every": 12},
}

_MEMORY = {
    "memory": "hybrid",
    "hidden_size": 64,
    "time_scale": 10_000,
    "critic": "shared",
    "head_sizes": (128,),
    "activation": "relu",
    "n_envs": 32,
    "rollout_length": 128,
    "epochs": 3,
    "minibatches": 8,
    "learning_rate": 5e-3,
    "gamma": 0.96,
    "gae_lambda": 0.4,
    "normalize_advantages": True,
    "entropy_weight": 0.04,
}
_PIXELS = {
    "cells": 14,
    "encoder_size": 128,
    "hidden_size": 128,
    "head_sizes": (128,),
    "learning_rate": 1e-3,
}
_PIXELS_PPO = {
    "critic": "shared",
    "activation": "relu",
    "rollout_length": 64,
    "epochs": 4,
    "gae_lambda": 0.9,
    "normalize_advantages": True,
    "entropy_weight": 0.01,
    "prediction_weight": 10,
}
_PIXELS_DRQN = {
    "buffer_size": 250_000,
    "batch_size": 24,
    "sequence_length": 12,
    "burn_in": 2,
    "n_step": 5,
    "update_every": 32,
    "warmup": 5000,
    "gamma": 0.97,
    "tau": 0.03,
    "prediction_weight": 1,
}
_CONTROL = {"critic": "shared", "n_envs": 32}
_CONTROL_REPLAY = {
    "memory": "traces",
    "head_sizes": (128, 128),
    "previous_reward": True,
    "normalize_observations": False,  # the traces do it, and their stored states then stay exact
    "normalize_rewards": False,  # or the critics' first guesses drown the cost of an action
    "layer_norm": True,
    "buffer_size": 250_000,
    "batch_size": 96,
    "sequence_length": 2,
    "burn_in": 0,
    "n_step": 4,
    "update_every": 24,
    "warmup": 4000,
    "learning_rate": 2e-3,
}
_CONTROL_SAC = {"temperature": 0.3, "target_entropy": 0}  # with less, motors stick at their limits
_CONTROL_PPO = {
    "hidden_size": 64,
    "head_sizes": (128,),
    "activation": "relu",
    "epochs": 4,
    "minibatches": 4,
    "learning_rate": 1e-3,
    "gamma": 0.995,
    "gae_lambda": 0.9,
    "normalize_advantages": True,
    "entropy_weight": 0.0,
    "initial_std": 0.4,
}
RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "memory": {"ppo": _MEMORY},
    "pixels": {"ppo": _PIXELS | _PIXELS_PPO, "drqn": _PIXELS | _PIXELS_DRQN},
    "control": {
        "sac": _CONTROL | _CONTROL_REPLAY | _CONTROL_SAC,
        "td3": _CONTROL | _CONTROL_REPLAY,
        "ppo": _CONTROL | _CONTROL_PPO,
    },
}


def tuned(algorithm: str, task: str, **settings: Any) -> dict[str, Any]:
    """The settings with which the book trains `algorithm` on one of its own tasks.

    Args:
        task: An id such as `"rnnrl/PendulumNoVel-v1"`. Where the defaults serve, none are added.
        **settings: They go over the tuned ones.

    Example:
        Use it as `train("ppo", task, **tuned("ppo", task))`.

        >>> tuned("ppo", "rnnrl/CartPoleNoVel-v1")
        {'entropy_weight': 0.007}
    """
    ours = [name for name in gym.registry if name.startswith("rnnrl/")]
    if (name := str(task).split(":")[-1]) not in ours:
        raise ValueError(
            f"Only the book's tasks have tuned settings, and {task!r} is not one. For your own, "
            f"start from the defaults or from the recipe. {suggest(name, ours)}"
        )
    return TUNED.get((agent_class(algorithm).name, name), {}) | settings


def recipe(kind: str = "memory", algorithm: str = "ppo", **settings: Any) -> dict[str, Any]:
    """Settings for a task of which only the kind is known.

    Args:
        kind: `"memory"`, for PPO, serves facts, streams and counting, given 300,000 steps or more.
            It assumes that a reward follows its action within some 25 steps. If it may not, raise
            `gamma` and `gae_lambda`. For one rare reward after a gap of hundreds, take
            `long_memory`. `"pixels"`, for PPO and DRQN, reads images as chapter 11 does.
            `"control"`, for SAC, TD3 and PPO, is for robots like those of chapter 12. For SAC
            and TD3 it assumes rewards of about 1 a step. If an episode terminates only when the
            robot falls, you can also give it a `termination_cost`.
        **settings: They go over the recipe's.

    Example:
        Use it as `train("drqn", env, **recipe("pixels", "drqn"))`.

        >>> recipe()["memory"], recipe(gamma=0.99)["gamma"], recipe("pixels")["cells"]
        ('hybrid', 0.99, 14)
    """
    if not isinstance(kind, str) or kind not in RECIPES:
        raise ValueError(f"There is no recipe {kind!r}. {suggest(str(kind), RECIPES)}")
    if (name := agent_class(algorithm).name) not in RECIPES[kind]:
        remedy = "set memory to hybrid" if kind == "memory" else "start from the defaults"
        raise ValueError(
            f"The recipe {kind} is for {', '.join(RECIPES[kind])}. With {name}, {remedy}."
        )
    return RECIPES[kind][name] | settings


def long_memory(steps: int, memory: str = "lstm", **settings: Any) -> dict[str, Any]:
    """PPO's settings for a task that may need to look `steps` steps back. Chapter 13 derives them.

    They assume that a reward follows its action within a few steps. If it may not, raise `gamma`
    and `gae_lambda`.

    Args:
        steps: The longest gap between seeing something and needing it.
        memory: `"lstm"` (or `"gru"`) to hold a few facts for long. `"lru"` to hold a stream of
            them, for which it gets four numbers of state for each step, up to 512.
        **settings: They go over the recipe's.

    Example:
        Use it as `train("ppo", env, **long_memory(1000))`.

        >>> long_memory(1000)["time_scale"], long_memory(1000, epochs=2)["epochs"]
        (2000, 2)
    """
    steps = whole_number("steps", steps, 1)
    if memory not in ("lstm", "gru", "lru"):
        raise ValueError(f"long_memory has recipes for 'lstm', 'gru' and 'lru', not {memory!r}.")
    common = {
        "memory": memory,
        "time_scale": max(2 * steps, 33),
        "previous_action": False,
        "gamma": 0.9,
        "gae_lambda": 0.5,
        "adam_epsilon": 1e-8,
        "critic": "shared",
        "activation": "relu",
        "epochs": 4,
        "minibatches": 4,
    }
    facts = {
        "rollout_length": max(steps + 1, 32),
        "hidden_size": 64,
        "entropy_weight": 0.0,
        "barrier_weight": 0.01 / steps,
        "value_weight": 0.1,
        "learning_rate": 0.01,
        "memory_learning_rate": min(3 / steps, 0.01),
    }
    stream = {
        "rollout_length": max(2 * steps, 128),
        "hidden_size": min(max(2 * steps, 32), 256),
        "head_sizes": (128,),
        "entropy_weight": min(0.03 / steps, 1e-3),
        "normalize_advantages": True,
        "memory_learning_rate": 6e-4,
    }
    return common | (stream if memory == "lru" else facts) | settings
