"""Running averages of the inputs: a memory with nothing to learn. Chapter 12 explains it."""

import torch
from torch import Tensor, nn

from rnnrl_lessons.images import whitening_matrix
from rnnrl_lessons.memories.base import Memory

_DECAYS = (0, 0.8, 0.95, 0.99)  # they hold an input for about 1, 5, 20 and 100 steps
_MOST_INPUTS = 500  # the whitening has 25 times the square of this many entries
_LARGEST = 1.6  # of an output; with so many of them, each must be small
_MEASURE_EVERY, _BATCHES_KEPT = 10, 50


class Traces(Memory):
    """The input, then the input and its four traces, whitened together.

    The state is the traces before whitening, and a flag that is 1 once an episode is under way.
    No weight has a part in it. The whitening follows the batches from which the agent learns.
    """

    decays: Tensor
    updates: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, input_size: int) -> None:
        super().__init__()
        if input_size > _MOST_INPUTS:
            raise ValueError(
                f"Traces take at most {_MOST_INPUTS} inputs, and there are {input_size}. Set "
                "encoder_size to fewer, or choose another memory."
            )
        size = (1 + len(_DECAYS)) * input_size
        self.state_size, self.output_size = size - input_size + 1, input_size + size
        self.register_buffer("decays", torch.tensor(_DECAYS)[:, None])
        self.register_buffer("updates", torch.tensor(0))
        self.register_buffer("sums", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(size, size, dtype=torch.float64))
        # These two are parameters so that a target network follows them.
        self.mean = nn.Parameter(torch.zeros(size), requires_grad=False)
        self.matrix = nn.Parameter(torch.eye(size), requires_grad=False)
        self._learned_from: Tensor | None = None

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        traces, flag = state[:, 1:].unflatten(1, (len(_DECAYS), -1)), state[:, :1]  # [B, K, F]
        firsts, steps = torch.cat([starts[:1] | (flag.T == 0), starts[1:]]), []
        for x, first in zip(inputs[:, :, None], firsts[:, :, None, None]):  # x: [B, 1, F]
            traces = torch.where(first, x, traces)  # as if the first input had always been there
            steps.append(traces)
            traces = self.decays * traces + (1 - self.decays) * x
        rows = torch.cat([inputs, torch.stack(steps).flatten(2)], dim=-1)
        if torch.is_grad_enabled():
            self._learned_from = rows.detach()
        whitened = _LARGEST * ((rows - self.mean) @ self.matrix / 4).tanh()
        state = torch.cat([torch.ones_like(flag), traces.flatten(1)], dim=1)
        return torch.cat([inputs, whitened], dim=-1), state

    def after_update(self) -> None:
        if self._learned_from is None:
            return
        measured, since = divmod(int(self.updates), _MEASURE_EVERY)
        self.updates += 1
        if since:
            return
        rows = self._learned_from.flatten(0, 1).double()
        share = 1 / min(measured + 1, _BATCHES_KEPT)
        self.sums.lerp_(rows.mean(0), share)
        self.products.lerp_(rows.T @ rows / len(rows), share)
        covariance = self.products - self.sums.outer(self.sums)
        deviation = covariance.diag().clamp(min=0).sqrt()
        deviation = torch.where(deviation < 1e-3, 1, deviation)  # a constant stays as it is
        matrix = whitening_matrix(covariance / deviation.outer(deviation), floor=0.1)
        self.mean.copy_(self.sums)
        self.matrix.copy_(matrix / deviation[:, None])
