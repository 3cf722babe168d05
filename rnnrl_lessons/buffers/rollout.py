"""The on-policy buffer: a block of `T` steps of `B` environments, used once and dropped."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rnnrl_lessons.buffers.batch import Batch, States


@dataclass
class Rollout:
    """Consecutive steps of every environment. Whatever is not described below is `[T, B]`."""

    inputs: Tensor
    """`[T, B, F]`, normalised as they were when the agent acted."""
    starts: Tensor
    states: States
    """`[T, B, S]` for each memory: what went into each step."""
    actions: Tensor
    """`[T, B, *action shape]`."""
    log_probs: Tensor
    values: Tensor
    next_values: Tensor
    """The value of what each step led to: at a time limit, of the final observation."""
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    acted: Tensor
    """False on the steps that a vector environment spent on a reset."""

    @property
    def mask(self) -> Tensor:
        return self.acted


@dataclass
class RolloutBatch(Batch):
    """Sequences for PPO's loss. The added fields are `[T, B]`."""

    log_probs: Tensor
    """Of the actions, under the policy that chose them."""
    advantages: Tensor
    returns: Tensor

    def columns(self, index: Tensor) -> "RolloutBatch":
        """The sequences numbered `index`, each with its own first state."""
        steps = {k: v.index_select(1, index) for k, v in vars(self).items() if k != "states"}
        return RolloutBatch(states={k: v[index] for k, v in self.states.items()}, **steps)


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Generalised advantage estimates (Schulman et al. 2016). All tensors are `[T, B]`.

    `error[t] = reward[t] + gamma * next_value[t] - value[t]`, with no next value where the
    episode terminated. `advantage[t] = error[t] + gamma * lam * advantage[t + 1]`, with no
    second term where it ended in either way.

    Example:
        A time limit after step 0 bootstraps from 10, and takes nothing from step 1.

        >>> ones, no = torch.ones(2, 1), torch.zeros(2, 1, dtype=torch.bool)
        >>> gae(ones, 0 * ones, 10 * ones, no, torch.tensor([[True], [False]]), 0.5, 1.0)[0]
        tensor([6.])
    """
    errors = rewards + gamma * torch.where(terminated, 0, next_values) - values
    ended = terminated | truncated
    advantages, later = torch.empty_like(errors), torch.zeros_like(errors[0])
    for t in reversed(range(len(errors))):
        later = errors[t] + gamma * lam * later.masked_fill(ended[t], 0)
        advantages[t] = later
    return advantages


def to_sequences(rollout: Rollout, advantages: Tensor, length: int) -> RolloutBatch:
    """Cut each column every `length` steps, whether or not an episode starts there.

    Args:
        advantages: `[T, B]`.

    Returns:
        `ceil(T / length) * B` sequences: first the top piece of every column, and so on down.
        Each has the state stored at its first step. Only the last pieces may hold padding.
    """
    T = len(advantages)
    length = min(length, T)
    pieces = -(-T // length)

    def cut(steps: Tensor) -> Tensor:  # [T, B, ...] to [length, pieces * B, ...]
        if pieces == 1:
            return steps.clone()
        padded = torch.cat([steps, steps.new_zeros(pieces * length - T, *steps.shape[1:])])
        return padded.unflatten(0, (pieces, length)).transpose(0, 1).flatten(1, 2)

    return RolloutBatch(
        inputs=cut(rollout.inputs),
        starts=cut(rollout.starts),
        mask=cut(rollout.mask),
        states={name: state[::length].flatten(0, 1) for name, state in rollout.states.items()},
        actions=cut(rollout.actions),
        log_probs=cut(rollout.log_probs),
        advantages=cut(advantages),
        returns=cut(advantages + rollout.values),
    )


def shuffled(sequences: RolloutBatch, count: int) -> Iterator[RolloutBatch]:
    """Deal whole sequences into `count` minibatches, whose sizes differ by one at most."""
    total = sequences.mask.shape[1]
    if count == 1:
        yield sequences
        return
    for index in torch.randperm(total).to(sequences.mask.device).tensor_split(min(count, total)):
        yield sequences.columns(index)
