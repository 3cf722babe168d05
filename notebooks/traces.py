"""A memory with no weights, for the robots. Chapter 12 explains it."""

import torch
from torch import Tensor, nn


class Traces(nn.Module):
    """The present input beside its running averages, whitened together."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, input_size: int, decays: tuple[float, ...]) -> None:
        super().__init__()
        self.decays = torch.tensor(decays, dtype=torch.float32)[:, None]  # [K, 1]
        self.state_size = len(decays) * input_size
        self.output_size = input_size + self.state_size
        self.register_buffer("mean", torch.zeros(self.output_size))
        self.register_buffer("matrix", torch.eye(self.output_size))

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """From [T, B, F], [B, K * F] and [T, B] to rows [T, B, F + K * F] and the next state."""
        traces, rows = state.unflatten(1, (len(self.decays), inputs.shape[-1])), []  # [B, K, F]
        for x, start in zip(inputs[:, :, None], starts[:, :, None, None]):  # x: [B, 1, F]
            traces = torch.where(start, x, traces)  # as if the first input had always been there
            rows.append(torch.cat([x, traces], dim=1).flatten(1))
            traces = self.decays * traces + (1 - self.decays) * x
        return torch.stack(rows), traces.flatten(1)

    def whiten(self, rows: Tensor) -> Tensor:  # [..., F + K * F]
        return ((rows - self.mean) @ self.matrix).asinh()

    def measure(self, rows: Tensor) -> None:  # [N, F + K * F]
        """Standardise each entry of a row, and then whiten them all."""
        rows = rows.double()
        deviation = torch.where(rows.std(0) < 1e-3, 1, rows.std(0))  # a constant stays as it is
        variances, directions = torch.linalg.eigh((rows / deviation).T.cov())
        matrix = directions / (variances + 0.1**2).sqrt() @ directions.T
        self.mean.copy_(rows.mean(0))
        self.matrix.copy_(matrix / deviation[:, None])
