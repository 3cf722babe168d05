"""Appendix B's exercises."""

import torch

from rnnrl_lessons.exercises import Exercise
from rnnrl_lessons.sequences import pad

pieces = [torch.randn(length, 2).round(decimals=1) for length in (2, 4, 1)]
last_outputs = Exercise(
    lambda outputs, mask: torch.stack([o[m][-1] for o, m in zip(outputs.unbind(1), mask.T)]),
    [pad(pieces, junk) for junk in (0, 9)],
    {
        "For a short piece, the bottom row is padding.": lambda outputs, mask: outputs[-1],
        "The last output need not be the largest.": lambda outputs, mask: outputs.amax(0),
    },
)
a1, b1, a2, b2 = torch.randint(2, 9, (4, 5)).float()
b1[4] = torch.nan
cut1, cut2 = torch.tensor([[0, 1, 0, 1, 0], [0, 0, 1, 1, 1]]).bool()
joining = Exercise(
    lambda a1, b1, cut1, a2, b2, cut2: torch.where(cut2, 0, a2 * b1) + b2,
    [(a1, b1, cut1, a2, b2, cut2)],
    {
        "Multiplying by 0 lets NaN through. Select.": lambda a, b, c, a2, b2, c2: a2 * b * ~c2 + b2,
        "A start in the first stretch does not wipe that stretch's own result.": (
            lambda a, b, c, a2, b2, c2: torch.where(c | c2, 0, a2 * b) + b2
        ),
        "The starts are ignored.": lambda a, b, c, a2, b2, c2: a2 * b + b2,
    },
)
