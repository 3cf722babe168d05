"""The answers to chapter 2's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise
from rnnrl_lessons.sequences import masked_mean, pad


def flags(*rows):
    return torch.tensor(rows).bool()


def shifted(done, before):
    return torch.stack([before[t] if t < 2 else done[t - 2] for t in range(len(done))])


def mean_of_means(values, mask):
    return torch.stack([column[real].mean() for column, real in zip(values.T, mask.T)]).mean()


padded_shape = Exercise(
    [5, 4],
    mistakes={
        "That is the rollout's shape. Each piece gets a column of its own.": [7, 2],
        "Time comes first.": [4, 5],
        "The top of a column begins a piece too, with or without a start.": [5, 3],
    },
)
finding_starts = Exercise(
    lambda terminated, truncated, before: shifted(terminated | truncated, before),
    [
        (
            flags([0, 0], [1, 0], [0, 0], [0, 0], [0, 0]),
            flags([0, 0], [0, 0], [0, 1], [0, 0], [1, 0]),
            flags([1, 0], [0, 1]),
        ),
        (flags([1, 0], [0, 0], [0, 0]), flags([1, 0], [0, 1], [0, 0]), flags([0, 1], [0, 0])),
    ],
    {
        "Those are last steps. An episode starts two rows later.": lambda a, b, before: a | b,
        "Those are the final rows. An episode starts after one.": lambda a, b, before: torch.cat(
            [before[1:], (a | b)[:-1]]
        ),
        "A time limit ends an episode too.": lambda a, b, before: shifted(a, before),
        "Rows 0 and 1 come from `before`.": lambda a, b, before: (a | b).roll(2, 0),
        "A step can be terminated and truncated at once.": lambda a, b, before: shifted(
            a ^ b, before
        ),
    },
)
pieces = [torch.tensor([2.0]), torch.tensor([7.0, 0, -1.5, 4]), torch.tensor([3.0, 11])]
weighing = Exercise(
    mean_of_means,
    [pad(pieces, junk) for junk in (0, 99, torch.nan)],
    {
        "That counts each step once, so long pieces weigh more.": masked_mean,
        "NaN in the padding got through: select, don't multiply.": lambda v, m: (
            (v * m).sum(0) / m.sum(0)
        ).mean(),
        "Padding can hold any number, not only 0 or NaN. Use the mask.": lambda v, m: (
            v.nan_to_num().sum(0) / m.sum(0)
        ).mean(),
        "Divide each piece by its own length.": lambda v, m: torch.where(m, v, 0).mean(),
    },
)
outputs_of_pieces = [torch.randn(length, 2).round(decimals=1) for length in (2, 4, 1)]
last_outputs = Exercise(
    lambda outputs, mask: torch.stack([o[m][-1] for o, m in zip(outputs.unbind(1), mask.T)]),
    [pad(outputs_of_pieces, junk) for junk in (0, 9)],
    {
        "For a short piece, the bottom row is padding.": lambda outputs, mask: outputs[-1],
        "The last output need not be the largest.": lambda outputs, mask: outputs.amax(0),
    },
)
