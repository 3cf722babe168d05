"""The LSTM and the GRU as memories, and how their gates start."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from rnnrl_lessons.memories.base import Memory
from rnnrl_lessons.memories.one_step import is_one_plain_step, one_step
from rnnrl_lessons.unrolling import unroll


class Recurrent(Memory):
    """An LSTM, a GRU, or any module that is called like them.

    The state holds each part of torch's state in turn (`h`, then `c`), layer by layer.
    """

    def __init__(self, input_size: int, rnn: nn.Module) -> None:
        super().__init__()
        self.rnn = rnn
        with torch.no_grad():
            outputs, state = unroll(rnn, torch.zeros(1, 2, input_size), None, torch.ones(1, 2) > 0)
        parts = state if isinstance(state, tuple) else (state,)
        self._layers, self._sizes = [len(p) for p in parts], [p[:, 0].numel() for p in parts]
        self.state_size, self.output_size = sum(self._sizes), input_size + outputs.shape[-1]
        if not isinstance(rnn, nn.RNNBase) or type(rnn).forward.__module__ != nn.LSTM.__module__:
            _warn_of_own_first_state(rnn, input_size, state)

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        if is_one_plain_step(self.rnn, inputs, state, starts):  # the same numbers, but sooner
            return one_step(self.rnn, inputs, state, starts)
        # [B, layers * hidden] to [layers, B, hidden] needs a transpose. A reshape mixes columns.
        parts = tuple(
            torch.stack(part.chunk(layers, dim=1))
            for part, layers in zip(state.split_with_sizes(self._sizes, dim=1), self._layers)
        )
        outputs, final = unroll(self.rnn, inputs, parts if len(parts) > 1 else parts[0], starts)
        parts = final if len(parts) > 1 else (final,)
        state = torch.cat([layer for part in parts for layer in part.unbind()], dim=1)
        return torch.cat([inputs, outputs], dim=-1), state


@torch.no_grad()
def spread_time_scales(rnn: nn.RNNBase, slowest: float) -> None:
    """Give the units a range of time scales, through the gate that keeps the state.

    With torch's own initial weights the state halves at each step, so a cue that is ten steps
    old has a thousandth of its strength, and so has its gradient. Here the units begin by
    keeping their state for 1 to `slowest` steps. Quick ones can measure a velocity, and slow ones
    hold a cue. Chrono initialisation (Tallec and Ollivier 2018) draws such time scales uniformly.
    Ours are spaced evenly on a log scale, so most units are quick.
    """
    H = rnn.hidden_size
    keep = torch.logspace(math.log2(slowest - 1), -3, H, base=2).log().flip(0)
    for weight_in, _, bias_in, bias_state in rnn.all_weights:
        nn.init.uniform_(weight_in, -(bound := weight_in.shape[1] ** -0.5), bound)
        bias_in.zero_()
        bias_state.zero_()
        bias_in[H : 2 * H] = keep  # an LSTM's forget gate, a GRU's update gate
        if isinstance(rnn, nn.LSTM):
            bias_in[:H] = -keep  # its input gate, so that the cell stays of order 1


@torch.enable_grad()
def _warn_of_own_first_state(rnn: nn.Module, input_size: int, example: Any) -> None:
    """Does the module do something else, or use other weights, when it is given no state?"""
    inputs = torch.ones(2, 2, input_size, requires_grad=True)
    zeros = tuple(map(torch.zeros_like, example)) if isinstance(example, tuple) else 0 * example
    leaves = [inputs, *(p for p in rnn.parameters() if p.requires_grad)]
    outputs, used = [], []
    for state in (None, zeros):
        with torch.random.fork_rng([]):
            outputs.append(rnn(inputs, state)[0])
        total = outputs[-1].sum() + inputs.sum()
        used.append([g is None for g in torch.autograd.grad(total, leaves, allow_unused=True)])
    if used[0] != used[1] or not torch.allclose(outputs[0], outputs[1], atol=1e-5):
        warnings.warn(
            f"{type(rnn).__name__} has a first state of its own, which is ignored: every episode "
            "begins from zeros. To learn one, subclass Memory and put it in where starts is true.",
            stacklevel=2,
        )
