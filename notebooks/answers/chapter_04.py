"""The answers to chapter 4's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

states = torch.randn(6, 2, 2).round(decimals=1)
first_states = Exercise(
    lambda states, length: torch.cat([part[0] for part in states.split(length)]),
    [(states, 3), (states, 2), (states, 6)],
    {
        "Those went into each sequence's last step.": lambda s, n: s[n - 1 :: n].flatten(0, 1),
        "That goes column by column. Take the top sequence of every column first.": lambda s, n: (
            s[::n].transpose(0, 1).flatten(0, 1)
        ),
        "Each sequence has a stored state of its own.": lambda s, n: s[0].repeat(len(s) // n, 1),
    },
)

ratios = torch.tensor([[1.0, 2], [0.5, 9], [1.5, 7]])
acted = torch.tensor([[1, 1], [1, 0], [1, 0]]).bool()
divergence = Exercise(
    lambda ratio, acted: (ratio[acted] - 1 - ratio[acted].log()).mean(),
    [(ratios, acted), (ratios.where(acted, 0), acted)],
    {
        "The rows without an action were counted.": lambda r, acted: (r - 1 - r.log()).mean(),
        "Divide by the number of rows with an action.": lambda r, acted: (
            (r - 1 - r.log()).where(acted, 0).mean()
        ),
        "Select, don't multiply: 0 times infinity is NaN.": lambda r, acted: (
            ((r - 1 - r.log()) * acted).sum() / acted.sum()
        ),
    },
)

lab = Lab(
    0.2,
    0.85,
    "That is better than a guess. Are the rows of every tensor out of order?",
    {
        "The advantages no longer belong to their actions.": "Every tensor got the same order.",
        "The memory reads a history that never happened.": "",
        "The minibatches have become smaller.": "They hold the same steps as before.",
    },
)
