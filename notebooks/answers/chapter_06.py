"""The answers to chapter 6's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def by_writing(written, capacity, first=0):
    ring = torch.zeros(capacity, dtype=torch.long)
    for row in range(written):
        ring[row % capacity] = row + first
    return ring


rows_needed = Exercise(
    9,
    mistakes={
        "Each finished episode also has a final row.": 7,
        "The unfinished episode has no final row yet.": 10,
        "A next observation is not stored again: it is in the next row.": 14,
    },
)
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
    0.8,
    1.2,
    "That is not the value of good play. Is N_STEP 1?",
    {
        "One-step targets assume the best action, not the played one.": "",
        "One-step targets discount less.": "Either way, the reward is discounted three times.",
        "The agent now plays better.": "With EPSILON = 1 all play is random.",
    },
)
