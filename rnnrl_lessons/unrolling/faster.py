"""Code for speed: three ways to the numbers of the masked loop, and the choice between them."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .arguments import autocast
from .loop import Parts, as_parts, call, clear, masked_loop

# Added to a gate before its sigmoid, this gives exactly 0 or 1, whatever the weights are.
_HUGE = 1e30


def _padded(rnn: Any, inputs: Tensor, state: Parts, starts: Tensor) -> tuple[Tensor, Parts]:
    """Give each piece of an episode a column of its own, padded at the bottom."""
    padded, state, row, piece = _cut(inputs, state, starts)
    # A final state must be read before the padding spoils it, so pause where a last piece ends.
    last_piece, last_length = piece[-1], row[-1] + 1
    final, outputs, done = tuple(part[:, last_piece] for part in state), [], 0
    for stop in sorted({*last_length.tolist(), len(padded)}):
        output, state = call(rnn, padded[done:stop], state)
        ended = (last_length == stop)[:, None]
        final = tuple(torch.where(ended, new[:, last_piece], old) for new, old in zip(state, final))
        outputs.append(output)
        done = stop
    return torch.cat(outputs)[row, piece], final


def _packed(rnn: Any, inputs: Tensor, state: Parts, starts: Tensor) -> tuple[Tensor, Parts]:
    """Cut as `_padded` does, and let a `PackedSequence` skip the padding."""
    padded, state, row, piece = _cut(inputs, state, starts)
    lengths = piece.flatten().bincount().cpu()
    packed = pack_padded_sequence(padded, lengths, enforce_sorted=False)
    outputs, final = rnn(packed, state if len(state) > 1 else state[0])
    outputs, _ = pad_packed_sequence(outputs)
    return outputs[row, piece], tuple(part[:, piece[-1]] for part in as_parts(final))


def _fused(rnn: Any, inputs: Tensor, state: Parts, starts: Tensor) -> tuple[Tensor, Parts]:
    """Insert a blank step before each start, on which the RNN's own gates wipe its state.

    Two extra inputs steer the gates: one flags blank steps, the other the filler below a
    column's last step, which the state rides through unchanged.
    """
    T, B = starts.shape
    kind = (inputs.dtype, inputs.device, torch.is_inference_mode_enabled())
    rows, real, flags = _fused_layout(bytes(starts.flatten().tolist()), B, *kind)

    first, finals = clear(state, starts[0]), []
    x = inputs.reshape(T * B, -1)
    for layer, weights in enumerate(rnn.all_weights):
        if layer > 0:
            x = nn.functional.dropout(x, rnn.dropout, rnn.training)
        spread = x.new_zeros(rows * B, x.shape[1]).index_copy_(0, real, x)
        spread = torch.cat([spread, flags], dim=1).view(rows, B, -1)
        lstm = isinstance(rnn, nn.LSTM)
        flag_weights = _lstm_flags(rnn.hidden_size, *kind) if lstm else _gru_flags(rnn, weights)
        weights = [torch.cat([weights[0], flag_weights], dim=1), *weights[1:]]
        h, *c = first if rnn.num_layers == 1 else (part[layer, None] for part in first)
        options = (rnn.bias, 1, 0.0, torch.is_grad_enabled(), False, False)
        if lstm:
            y, _, *c = torch.lstm(spread, [h, *c], weights, *options)
        else:
            y, _ = torch.gru(spread, h, weights, *options)
        x = y.view(rows * B, -1).index_select(0, real)
        finals.append((x[None, -B:], *c))
    final = tuple(torch.cat(part) for part in zip(*finals))
    # A shut gate multiplies by 0, and 0 * NaN is NaN: it would reach the bottom of its column.
    if not math.isfinite(final[-1].detach().sum()):
        return masked_loop(rnn, inputs, state, starts)
    return x.view(T, B, -1), final


def fused_rows(starts: Tensor) -> Tensor:
    """`[T, B]`: each step's row once a blank step stands before every start after step 0."""
    ends = (starts + 1).cumsum(0)
    return ends - ends[0]


@lru_cache(maxsize=4)
def _fused_layout(
    starts: bytes, B: int, dtype: torch.dtype, device: torch.device, inference_mode: bool
) -> tuple[int, Tensor, Tensor]:
    """The rows, each step's index into `[rows * B]`, and the flags `[rows * B, 2]`.

    They depend only on `starts`, a byte for each of `[T * B]`, so actor and critic share them.
    `inference_mode` is only a key of the cache: tensors made in that mode cannot train.
    """
    row = fused_rows(torch.frombuffer(bytearray(starts), dtype=torch.bool).view(-1, B).to(device))
    last = row[-1]
    rows = max(last.tolist()) + 1
    real = torch.arange(B, device=device).add(row, alpha=B).view(-1)
    filler = torch.arange(rows, device=device)[:, None] > last
    flags = torch.stack([~filler, filler], dim=-1).view(rows * B, 2).to(dtype)
    return rows, real, flags.index_fill_(0, real, 0)


@lru_cache
def _lstm_flags(H: int, dtype: torch.dtype, device: torch.device, inference_mode: bool) -> Tensor:
    """The constant weights of the blank flag and the filler flag: `[4 * H, 2]`."""
    gates = [[-_HUGE, -_HUGE], [-_HUGE, _HUGE], [0, 0], [0, 0]]  # input, forget, candidate, output
    return torch.tensor(gates, dtype=dtype, device=device).repeat_interleave(H, dim=0)


def _gru_flags(rnn: Any, weights: list[Tensor]) -> Tensor:
    """The same for a GRU, `[3 * H, 2]`. It has no cell to carry through the filler."""
    H = rnn.hidden_size
    # With a GRU's reset and update gates shut, h = tanh(the candidate's bias): cancel that too.
    bias = weights[2][2 * H :] if rnn.bias else weights[0].new_zeros(H)
    blank = torch.cat([bias.new_full((2 * H,), -_HUGE), -bias])
    return torch.stack([blank, torch.zeros_like(blank)], dim=1)


def _one_call(rnn: Any, inputs: Tensor, state: Parts, starts: Tensor) -> tuple[Tensor, Parts]:
    """With no start after step 0, there is nothing to work around."""
    return call(rnn, inputs, clear(state, starts[0]))


METHODS = {"loop": masked_loop, "padded": _padded, "packed": _packed, "fused": _fused}


def choose(rnn: Any, inputs: Tensor, starts: Tensor, method: str) -> Callable:
    if autocast(inputs):  # the module itself must choose the dtypes
        return masked_loop
    # The other methods would skip a hook, or show it padding or a `PackedSequence`.
    if type(rnn) not in (nn.LSTM, nn.GRU, nn.RNN) or rnn._forward_pre_hooks or rnn._forward_hooks:
        return masked_loop
    plain = (
        type(rnn) is not nn.RNN
        and not rnn.proj_size
        and inputs.dtype in (torch.float32, torch.float64)
    )
    if method == "auto":
        if len(inputs) == 1 or not starts[1:].any():
            return _one_call
        method = _fastest(rnn, inputs, starts)
    return _packed if method == "fused" and not plain else METHODS[method]


def _fastest(rnn: Any, inputs: Tensor, starts: Tensor) -> str:
    """A rule of thumb, for a batch with starts inside it. `benchmarks/` tests it."""
    if not inputs.is_cpu:  # cuDNN wants its weights in one block, which `_fused` would copy
        return "packed"
    if isinstance(rnn, nn.LSTM):
        return "fused"
    # On a CPU, torch runs a GRU one step at a time, so each blank step costs a real one.
    T, B = starts.shape
    if T <= 4:
        return "loop"
    if T < 16 or starts[1:].sum() < 0.08 * T * B:
        return "fused"
    return "packed" if B * rnn.hidden_size <= 4096 else "loop"


def _cut(inputs: Tensor, state: Parts, starts: Tensor) -> tuple[Tensor, Parts, Tensor, Tensor]:
    """Cut the columns at their starts.

    Returns:
        The padded pieces `[longest, pieces, F]`, the first state of each, and the row and the
        piece that each step went to, both `[T, B]`.
    """
    T, B = starts.shape
    begins = starts.clone()
    begins[0] = True
    piece = begins.T.flatten().cumsum(0).view(B, T).T - 1
    time = torch.arange(T, device=starts.device)[:, None]
    row = time - (time * begins).cummax(0).values
    pieces = int(piece[-1, -1]) + 1
    padded = inputs.new_zeros(int(row.max()) + 1, pieces, inputs.shape[2])
    first = tuple(
        part.new_zeros(len(part), pieces, part.shape[2]).index_copy(1, piece[0], part)
        for part in clear(state, starts[0])
    )
    return padded.index_put((row, piece), inputs), first, row, piece
