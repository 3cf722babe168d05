"""Code for speed: when acting, torch's cell functions take a fraction of the module's time."""

from typing import Any

import torch
from torch import Tensor, nn


def is_one_plain_step(rnn: Any, inputs: Tensor, state: Tensor, starts: Tensor) -> bool:
    """torch's own LSTM or GRU, and `inputs` `[1, B, F]`, `state` `[B, S]` and `starts` `[1, B]`."""
    return (
        len(inputs) == 1
        and type(rnn) in (nn.LSTM, nn.GRU)
        and not (rnn._forward_hooks or rnn._forward_pre_hooks or rnn.proj_size or rnn.dropout)
        and inputs.shape == (*starts.shape, rnn.input_size)
        and starts.shape == (1, state.shape[0])
        and (starts.dtype, inputs.dtype) == (torch.bool, state.dtype)
    )


def one_step(rnn: Any, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """What `Recurrent` returns, for such a step."""
    x, layers, lstm = inputs[0], rnn.num_layers, type(rnn) is nn.LSTM
    parts = list(state.masked_fill(starts.T, 0).chunk(2 * layers if lstm else layers, dim=1))
    for i, weights in enumerate(rnn.all_weights):
        if lstm:
            x, parts[layers + i] = torch.lstm_cell(x, parts[i::layers], *weights)
        else:
            x = torch.gru_cell(x, parts[i], *weights)
        parts[i] = x
    return torch.cat([inputs, x[None]], dim=-1), torch.cat(parts, dim=1)
