"""The answers to chapter 15's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise


def rescaled(weights):
    return weights / weights.sum()


filtering = Exercise(
    lambda belief, moves, seen: rescaled(seen * (belief @ moves)),
    [(rescaled(torch.rand(n)), torch.rand(n, n).mul(4).softmax(1), torch.rand(n)) for n in (2, 3)],
    {
        "A belief sums to 1.": lambda b, moves, seen: seen * (b @ moves),
        "The observation comes from the new state, so predict first.": lambda b, moves, seen: (
            rescaled((seen * b) @ moves)
        ),
        "The rows of transition are the old states.": lambda b, moves, seen: rescaled(
            seen * (moves @ b)
        ),
    },
)
episodes_needed = Exercise(
    6400,
    mistakes={
        "The error falls only with the square root of the count.": 80,
        "Square the whole ratio, 8 / 0.1.": 640,
    },
)

firsts = torch.tensor([1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 1]).bool()
trial_starts = Exercise(
    lambda starts, n: starts & ((starts.cumsum(0) - 1) % n == 0),
    [(firsts, n) for n in (2, 3)],
    {
        "That clears at every step of a trial's first episode.": lambda starts, n: (
            (starts.cumsum(0) - 1) % n == 0
        ),
        "That is each trial's last episode.": lambda starts, n: (
            starts & (starts.cumsum(0) % n == 0)
        ),
    },
)

overfitting = Exercise(
    100,
    mistakes={
        "On new steps it would be no better than that. But these are the fitted ones.": 0.0,
        "Each weight can fit one step exactly, and there are as many weights as steps.": 50,
    },
)
