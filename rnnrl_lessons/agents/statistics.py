"""Hooks that make an agent's normalisation part of its `state_dict`, as tensors."""

import warnings
from typing import Any

import numpy as np
import torch


def _holders(agent: Any) -> dict[str, tuple[Any, str]]:
    """By key, the object that holds a statistic, and its attribute."""
    moments = {"observation": agent.inputs.moments, "return": agent.reward_scale.moments}
    if agent.packer.critic_size:
        moments["critic"] = agent.inputs.critic_moments
    found = {"statistics.largest_reward": (agent.reward_scale, "largest")}
    for name, each in moments.items():
        found |= {f"statistics.{name}_{x}": (each, x) for x in ("count", "mean", "variance")}
    for number, (_, each) in enumerate(agent.inputs.whiteners):
        found |= {f"statistics.image_{number}_{x}": (each, x) for x in each.STATISTICS}
    return found


def add_statistics(agent: Any, state: dict, prefix: str, _: Any) -> None:
    for key, (holder, part) in _holders(agent).items():
        state[prefix + key] = torch.tensor(np.asarray(getattr(holder, part)))


def take_statistics(agent: Any, state: dict, prefix: str, *rest: Any) -> None:
    *_, missing, _, errors = rest
    holders = {prefix + key: place for key, place in _holders(agent).items()}
    if not holders.keys() & state.keys():
        warnings.warn(
            "This state_dict has no normalisation statistics, so the agent keeps its own, and may "
            "play much worse than the one that was saved. rl.load restores a whole agent.",
            stacklevel=2,
        )
        return
    for key, (holder, part) in holders.items():
        if (value := state.pop(key, None)) is None:
            missing.append(key)
        elif value.shape != (shape := np.shape(getattr(holder, part))):
            errors.append(f"size mismatch for {key}: {tuple(value.shape)}, in place of {shape}.")
        else:
            setattr(holder, part, np.array(value.tolist()) if shape else value.item())
    agent.inputs.refresh()
