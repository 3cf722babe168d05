"""What every memory is, and the simplest one."""

from torch import Tensor, nn


class Memory(nn.Module):
    """The interface. Subclass it to write a memory that is not an RNN."""

    state_size: int
    output_size: int

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """From `[T, B, F]`, `[B, S]` and `[T, B]`: features `[T, B, H]`, and the next state."""
        raise NotImplementedError

    def after_update(self) -> None:
        """Called after each gradient step. Statistics may change here, and at no other time."""


class NoMemory(Memory):
    """The present only."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.state_size, self.output_size = 0, input_size

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        return inputs, state
