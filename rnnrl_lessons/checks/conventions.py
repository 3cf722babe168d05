"""Let a check call code that has its axes or its flags another way round."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

FLAGS = {
    "starts": "true on an episode's first step",
    "dones": "true on an episode's last step",
    "masks": "0 on an episode's first step, and 1 elsewhere",
}


def layout_note(batch_first: bool) -> str:
    if batch_first:
        return "It was called with the batch first, [B, T, ...]."
    return "It was called with time first. If it takes [B, T, ...], say batch_first=True."


def translated(
    function: Callable, batch_first: bool, flags: str, floats: bool, swap_module: bool
) -> Callable:
    """`function` as an unroll in the book's conventions.

    Args:
        floats: Give it the flags as floats.
        swap_module: Give it a module with `batch_first=True`.
    """

    def unroll(rnn: Any, inputs: Tensor, state: Any, starts: Tensor) -> Any:
        given = ~starts if flags == "masks" else starts
        if flags == "dones":  # a start in row 0 follows a done that came before this call
            given = torch.cat([starts[1:], torch.zeros_like(starts[:1])])
            state = _cleared(state, starts[0])
        given = given.float() if floats else given
        if batch_first:
            inputs, given = inputs.transpose(0, 1).contiguous(), given.T.contiguous()
        rnn.batch_first = swap_module
        try:
            result = function(rnn, inputs, state, given)
        finally:
            rnn.batch_first = False
        if batch_first and isinstance(result, tuple | list) and isinstance(result[0], Tensor):
            return result[0].transpose(0, 1), *result[1:]
        return result

    return unroll


def _cleared(state: Any, start: Tensor) -> Any:
    if isinstance(state, tuple):
        return tuple(_cleared(part, start) for part in state)
    return None if state is None else state.masked_fill(start[:, None], 0)


def transposed(function: Callable) -> Callable:
    """A function of `[B, T, ...]` tensors, as one of `[T, B, ...]` tensors."""

    def swap(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(swap, value))
        return value.swapaxes(0, 1) if getattr(value, "ndim", 0) > 1 else value

    def dense(value: Any) -> Any:
        return value.contiguous() if isinstance(value, Tensor) else value

    return lambda *given: swap(function(*map(dense, swap(given))))
