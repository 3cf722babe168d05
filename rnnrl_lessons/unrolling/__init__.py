"""Run an RNN along columns that hold several episodes, clearing its state at each start.

Read `loop.py`: it is the definition. `faster.py` has three other ways to the same numbers. This
folder imports only torch, so you can copy it.
"""

from typing import Any

from torch import Tensor, nn

from .arguments import check_inputs, first_state
from .faster import METHODS, choose, fused_rows

__all__ = ["fused_rows", "unroll"]


def unroll(
    rnn: nn.Module, inputs: Tensor, state: Any, starts: Tensor, method: str = "auto"
) -> tuple[Tensor, Any]:
    """Run `rnn` over time, clearing a column's state before each step that starts an episode.

    No value and no gradient passes from one episode to the next, or between columns.

    Args:
        rnn: An `nn.LSTM`, an `nn.GRU`, or any module that is called like them.
        inputs: `[T, B, F]`. Time comes first even if the module is `batch_first`.
        state: What goes into step 0, as torch has it: `[layers, B, hidden]`, or a pair of
            those for an LSTM. `None` means zeros.
        starts: `[T, B]`, bool, true on the first step of an episode.
        method: `"loop"`, `"padded"`, `"packed"`, `"fused"`, or `"auto"` for the fastest.
            A method that cannot serve a module hands over to one that can: `"fused"` knows
            only the plain LSTM and GRU, and your own module, or one with hooks, takes the loop.

    Returns:
        The outputs, `[T, B, hidden]`, and the state after the last step.

    Example:
        Step 2 starts an episode, so it gives what step 0 gave for the same input.

        >>> import torch
        >>> starts = torch.tensor([[True], [False], [True]])
        >>> outputs, _ = unroll(nn.LSTM(1, 4), torch.ones(3, 1, 1), None, starts)
        >>> torch.allclose(outputs[2], outputs[0])
        True
    """
    if method != "auto" and method not in METHODS:
        raise ValueError(f"method must be 'auto' or one of {list(METHODS)}, got {method!r}.")
    check_inputs(rnn, inputs, starts)
    parts = first_state(rnn, inputs, state)
    outputs, parts = choose(rnn, inputs, starts, method)(rnn, inputs, parts, starts)
    return outputs, parts if len(parts) > 1 else parts[0]
