"""Appendix B's exercises."""

import torch

from rnnrl_lessons.exercises import Exercise

packing = Exercise(
    lambda lengths: torch.tensor([(lengths > t).sum() for t in range(lengths.max())]),
    [(torch.tensor([2, 4, 1]),), (torch.tensor([3, 5, 3, 1]),)],
    {
        "A piece of length 2 has no step 2.": lambda lengths: (
            torch.arange(lengths.max())[:, None] <= lengths
        ).sum(1),
        "That has a number for each piece. It needs one for each step.": lambda lengths: (
            lengths.sort(descending=True).values
        ),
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
