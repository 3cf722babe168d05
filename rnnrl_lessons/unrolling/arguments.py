"""Check the arguments of `unroll`, and say what is wrong with them."""

from typing import Any

import torch
from torch import Tensor, nn

from .loop import Parts, as_parts, call


def autocast(inputs: Tensor) -> bool:
    return not inputs.is_meta and torch.is_autocast_enabled(inputs.device.type)


def check_inputs(rnn: Any, inputs: Tensor, starts: Tensor) -> None:
    if getattr(rnn, "bidirectional", False):
        raise ValueError(
            "rnn must have bidirectional=False, got bidirectional=True. "
            "It would read steps that have not happened yet when the agent acts."
        )
    if isinstance(rnn, nn.RNNCellBase):
        name = type(rnn).__name__
        raise TypeError(f"rnn must take whole sequences: use nn.{name[:-4]}, not nn.{name}.")
    for name, value in (("inputs", inputs), ("starts", starts)):
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(value).__name__}.")
    if inputs.dim() != 3 or 0 in inputs.shape[:2]:
        raise ValueError(
            f"inputs must be [T, B, F] with T and B at least 1, got {list(inputs.shape)}. "
            "For one step, add the time axis with inputs[None]."
        )
    if starts.shape != inputs.shape[:2]:
        raise ValueError(
            f"starts must be [T, B] = {list(inputs.shape[:2])}, got {list(starts.shape)}."
        )
    if starts.dtype != torch.bool:
        raise TypeError(f"starts must be torch.bool, got {starts.dtype}. Use starts.bool().")
    if isinstance(rnn, nn.RNNBase):
        if inputs.shape[2] != rnn.input_size:
            raise ValueError(f"inputs must be [T, B, {rnn.input_size}], got {list(inputs.shape)}.")
        if inputs.dtype != (dtype := rnn.weight_ih_l0.dtype) and not autocast(inputs):
            raise TypeError(f"inputs must be {dtype}, like the rnn, got {inputs.dtype}.")


def first_state(rnn: Any, inputs: Tensor, state: Any) -> Parts:
    """The checked state as a tuple, with zeros for `None`."""
    B = inputs.shape[1]
    shapes: list[tuple[int, ...]]
    if isinstance(rnn, nn.RNNBase):
        shapes = [(rnn.num_layers, B, rnn.proj_size or rnn.hidden_size)]
        if isinstance(rnn, nn.LSTM):
            shapes.append((rnn.num_layers, B, rnn.hidden_size))
    else:  # only a module of the reader's own knows the sizes of its state: ask it
        with torch.no_grad():
            parts = call(rnn, inputs[:1], None)[1] if state is None else as_parts(state)
        shapes = [(len(part) if part.dim() == 3 else 1, B, part.shape[-1]) for part in parts]
        if any(part.shape != shape for part, shape in zip(parts, shapes)):
            given = [list(part.shape) for part in parts]
            raise ValueError(f"Each part of the state must be [layers, {B}, size], got {given}.")
    if state is None:
        return tuple(inputs.new_zeros(shape) for shape in shapes)
    parts = as_parts(state)
    found = [tuple(part.shape) if isinstance(part, Tensor) else part for part in parts]
    if found != shapes:
        kind = "a pair (h, c), each" if len(shapes) == 2 else "one tensor,"
        expected, got = (
            " and ".join(str(list(s) if isinstance(s, tuple) else s) for s in each)
            for each in (shapes, found)
        )
        raise ValueError(f"state must be {kind} [layers, B, hidden]: {expected}, got {got}.")
    for part in parts:
        if part.dtype != inputs.dtype and not autocast(inputs):
            raise TypeError(f"state must be {inputs.dtype}, like the inputs, got {part.dtype}.")
    return parts
