"""What goes into a buffer, and what comes out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

States = dict[str, Tensor]
"""The state `[B, S]` of each of an agent's memories, by name."""


@dataclass
class Step:
    """One step of `B` environments. Whatever is not described below is `[B]`.

    The inputs, the states and the extras are tensors. All else is NumPy.
    """

    observations: np.ndarray
    """`[B, P]`, packed: flat, but still in the observation's own dtype."""
    inputs: Tensor
    """`[B, F]`: what the networks were given."""
    starts: np.ndarray
    """True on an episode's first step."""
    states: States
    """What went into the step. The memory itself clears it where `starts` is true."""
    actions: np.ndarray
    """`[B, *action shape]`."""
    extras: dict[str, Tensor]
    """What else the agent worked out while acting, such as values."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_observations: np.ndarray
    """`[B, P]`. Where an episode ended, its final observation, not the next one's first."""
    next_states: States
    """What came out of the step."""
    acted: np.ndarray
    """False where a vector environment spent the step on a reset. Nothing may learn from those."""


def chosen_steps(steps: list[Step], chosen: Tensor) -> Step:
    """What is `chosen` `[T, B]` among `T` steps, side by side as the columns of one step."""
    picks = [(vars(step), row.nonzero()[0]) for step, row in zip(steps, chosen.cpu().numpy())]
    picks = [(fields, columns) for fields, columns in picks if len(columns)]

    def join(parts: list) -> Any:
        if isinstance(parts[0], dict):
            return {name: join([part[name] for part in parts]) for name in parts[0]}
        picked = [part[columns] for part, (_, columns) in zip(parts, picks)]
        return torch.cat(picked) if isinstance(parts[0], Tensor) else np.concatenate(picked)

    return Step(**join([fields for fields, _ in picks]))


@dataclass
class Batch:
    """`B` sequences to learn from. A sequence may hold several episodes."""

    inputs: Tensor
    """`[T, B, F]`."""
    starts: Tensor
    """`[T, B]`, true on an episode's first step."""
    mask: Tensor
    """`[T, B]`, true on the steps that count in the loss."""
    states: States
    """The first state of each memory."""
    actions: Tensor
    """`[T, B, *action shape]`."""
