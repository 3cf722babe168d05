"""The recipe's memory: gated sums for facts and counts, beside an LRU for streams."""

import torch
from torch import Tensor, nn

from rnnrl_lessons.memories.base import Memory
from rnnrl_lessons.memories.lru import LRU
from rnnrl_lessons.memories.scan import scan

_MARK = 10.0  # a start is one step in hundreds, so it is made loud
_NEARLY_SHUT = -2.3  # a sigmoid is 0.1 here, and can still grow or shrink tenfold


class GatedSums(nn.Module):
    """`h = keep * h + write * value`, where all three depend on the step's input alone.

    In a minGRU, `write` is `1 - keep`, so a unit holds an average. Here the gates are apart, and
    it holds a sum. A third gate lets the input choose which sums to read.
    """

    def __init__(self, input_size: int, size: int, time_scale: float) -> None:
        super().__init__()
        self.keep, self.write, self.value, self.read = (
            nn.Linear(input_size, size) for _ in range(4)
        )
        self.norm = nn.LayerNorm(size)
        with torch.no_grad():
            self.keep.bias.copy_((time_scale * torch.logspace(0, -8, size, base=2)).log())
            self.write.weight.zero_()  # at first every step counts alike
            self.write.bias.fill_(_NEARLY_SHUT)
            self.read.weight.mul_(3)

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """From `[T, B, F]`, `[B, size]` and `[T, B]`: outputs `[T, B, size]` and the next state."""
        keep = self.keep(inputs).to(state.dtype).sigmoid()
        written = self.write(inputs).to(state.dtype).sigmoid() * self.value(inputs)
        if len(inputs) == 1:  # acting
            sums = keep * state.masked_fill(starts.T, 0) + written
        else:
            sums = scan(keep, written, state, starts)
        return self.norm(sums) * (1 + self.read(inputs)), sums[-1]


class Hybrid(Memory):
    """Gated sums of `hidden_size` units beside an LRU of twice as many. Chapter 14 explains it.

    Both are told where an episode starts. The LRU's angles and decays stay as they began, and it is
    read through a narrow layer, so that it adds little noise to a task that does not need it.
    """

    def __init__(self, input_size: int, hidden_size: int, layers: int, time_scale: float) -> None:
        super().__init__()
        H, narrow = hidden_size, max(hidden_size // 4, 4)
        self.sums = GatedSums(input_size + 1, H, time_scale)
        self.lru = LRU(input_size + 1, 2 * H, layers, time_scale=2 * H)
        self.lru.log_rates.requires_grad_(False)
        self.lru.angles.requires_grad_(False)
        nn.init.constant_(self.lru.norms[-1].get_parameter("weight"), 0.15)
        self.narrow = nn.Linear(4 * H, narrow)
        self._sizes = [H, self.lru.state_size]
        self.state_size, self.output_size = sum(self._sizes), input_size + H + narrow

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        first = starts[:1] | (state == 0).all(1)  # zeros mean fresh, as in every memory
        marked = torch.cat([inputs, _MARK * torch.cat([first, starts[1:]])[..., None]], dim=-1)
        sums, arrows = state.split(self._sizes, dim=1)
        facts, sums = self.sums(marked, sums, starts)
        stream, arrows = self.lru.recall(marked, arrows, starts)
        features = torch.cat([inputs, facts, self.narrow(stream)], dim=-1)
        return features, torch.cat([sums, arrows], dim=1)
