"""The memories. Each is one function: `features, state = memory(inputs, state, starts)`.

- `inputs` is `[T, B, F]`, and `starts` is `[T, B]`, true on an episode's first step.
- `state` is one tensor `[B, state_size]`. Zeros mean fresh.
- `features` is `[T, B, output_size]`. It begins with the step's own input, so a memory has
  to learn only what the present does not show.

Acting is the same call with `T = 1`.
"""

from collections.abc import Callable

import torch
from torch import nn

from rnnrl_lessons.memories.base import Memory, NoMemory
from rnnrl_lessons.memories.hybrid import Hybrid
from rnnrl_lessons.memories.lru import LRU
from rnnrl_lessons.memories.recurrent import Recurrent, spread_time_scales
from rnnrl_lessons.memories.stack import Stack
from rnnrl_lessons.memories.traces import Traces
from rnnrl_lessons.memories.transformer import Transformer

__all__ = ["LRU", "Memory", "NoMemory", "Recurrent", "Stack", "Transformer", "make_memory"]


def make_memory(
    kind: str | Callable[[int, int], nn.Module],
    input_size: int,
    hidden_size: int = 64,
    layers: int = 1,
    frames: int = 4,
    context: int = 32,
    time_scale: float = 33,
) -> Memory:
    """Make a memory by name, or from a function of your own.

    Args:
        kind: `"lstm"`, `"gru"`, `"lru"`, `"hybrid"`, `"traces"`, `"stack"`, `"transformer"`,
            `"none"`, or a function of `(input_size, hidden_size)` that returns a `Memory` or a
            module that is called like torch's RNNs.
        time_scale: Steps for which a recurrent memory's slowest unit holds a value at first.
    """
    if isinstance(kind, nn.Module):
        raise TypeError(
            "memory must make a new module at each call, since actor and critic each need one: "
            "pass its class, or `lambda input_size, hidden_size: ...`."
        )
    if callable(kind):
        module = kind(input_size, hidden_size).to(torch.get_default_device())
        return module if isinstance(module, Memory) else Recurrent(input_size, module)
    if kind == "none":
        return NoMemory(input_size)
    if kind == "traces":
        return Traces(input_size)
    if kind == "stack":
        return Stack(input_size, frames)
    if kind == "transformer":
        return Transformer(input_size, hidden_size, layers, context)
    if kind in ("lru", "hybrid"):
        return (LRU if kind == "lru" else Hybrid)(input_size, hidden_size, layers, time_scale)
    if kind not in ("lstm", "gru"):
        raise ValueError(
            "memory must be 'lstm', 'gru', 'lru', 'hybrid', 'traces', 'stack', 'transformer' or "
            f"'none', got {kind!r}."
        )
    rnn = (nn.LSTM if kind == "lstm" else nn.GRU)(input_size, hidden_size, layers)
    spread_time_scales(rnn, time_scale)
    return Recurrent(input_size, rnn)
