"""The answers to chapter 6's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def by_writing(written, capacity, first=0):
    ring = torch.zeros(capacity, dtype=torch.long)
    for row in range(written):
        ring[row % capacity] = row + first
    return ring


ring_contents = Exercise(
    by_writing,
    [(11, 8), (4, 4), (17, 5)],
    {
        "Those are the right rows, but in order of time.": lambda w, c: torch.arange(w - c, w),
        "Rows count from 0, so the newest is `written - 1`.": lambda w, c: by_writing(w, c, 1),
    },
)
acted = torch.tensor([[1, 1, 1], [0, 1, 1], [1, 1, 1], [1, 0, 1], [0, 1, 1]]).bool()
episode_mask = Exercise(
    lambda acted: acted.cummin(0).values,
    [(acted,)],
    {
        "The episodes that follow are counted too.": lambda acted: acted,
        "The final row has no action, so leave it out.": lambda acted: (
            (~acted).cumsum(0) - (~acted).long() == 0
        ),
    },
)

lab = Lab(
    0.65,
    1.0,
    "That is the value of random play. Is EPSILON 0.2?",
    {
        "The targets sum the rewards that were earned, and play has improved.": "",
        "The targets now assume the best answer.": "Eight steps reach the end: no bootstrap.",
        "The memory holds the cue better.": "It held the cue before: the margin was about 1.",
    },
)
