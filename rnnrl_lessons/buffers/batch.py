"""What goes into a buffer, and what comes out."""

from dataclasses import dataclass, field

import numpy as np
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
    acted: np.ndarray = field(default_factory=lambda: np.ones(1, bool))
    """False where a vector environment spent the step on a reset. Nothing may learn from those."""

    def __post_init__(self) -> None:
        if len(self.acted) != len(self.starts):
            self.acted = self.acted.repeat(len(self.starts))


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
