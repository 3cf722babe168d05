"""The masked loop of chapter 3, for any module that is called like torch's RNNs."""

from typing import Any

import torch
from torch import Tensor

Parts = tuple[Tensor, ...]
"""A state: `(h, c)` for an LSTM, and `(h,)` otherwise. Each part is `[layers, B, hidden]`."""


def masked_loop(rnn: Any, inputs: Tensor, state: Parts, starts: Tensor) -> tuple[Tensor, Parts]:
    """Clear, then step, for each row of `inputs` `[T, B, F]` and `starts` `[T, B]`."""
    outputs = []
    for x, start in zip(inputs, starts):
        output, state = call(rnn, x[None], clear(state, start))
        outputs.append(output)
    return torch.cat(outputs), state


def clear(state: Parts, start: Tensor) -> Parts:
    # Select, don't multiply: 0 * NaN is NaN.
    start = start[:, None]
    return tuple(part.masked_fill(start, 0) for part in state)


def call(rnn: Any, inputs: Tensor, state: Parts | None) -> tuple[Tensor, Parts]:
    """Call the module, time first."""
    swap = getattr(rnn, "batch_first", False)
    given = state[0] if state is not None and len(state) == 1 else state
    outputs, final = rnn(inputs.transpose(0, 1) if swap else inputs, given)
    return outputs.transpose(0, 1) if swap else outputs, as_parts(final)


def as_parts(state: Any) -> Parts:
    return tuple(state) if isinstance(state, tuple | list) else (state,)
