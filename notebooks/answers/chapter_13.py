"""The answers to chapter 13's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

a1, b1, a2, b2 = torch.randint(2, 9, (4, 5)).float()
b1[4] = torch.nan


aliasing = Exercise(
    96,
    mistakes={
        "After 48 steps, every second unit has made only half a turn more than whole ones.": 48,
        "Only the fastest units come round so soon. Take the slowest.": 2,
    },
)

lab = Lab(
    0.2,
    0.8,
    "It still remembers. Is the slowest time scale 2?",
    {
        "The gradient that could raise the biases has vanished too.": "",
        "An LSTM cannot hold a cue for 30 steps.": "The same LSTM did, from other biases.",
        "The rollout is too short.": "Its 32 rows hold the whole episode.",
    },
)
settling = Exercise(
    lambda r: sum(r ** (2 * k) for k in range(2000)) ** 0.5,
    [(0.6,), (0.97,)],
    {
        "That is the variance.": lambda r: 1 / (1 - r**2),
        "That is for an input that never changes. Random ones partly cancel.": lambda r: (
            1 / (1 - r)
        ),
    },
)
