"""The answers to chapter 12's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

bias_for = Exercise(
    lambda scales: (scales - 1).log(),
    [(torch.tensor([2.0, 3.5, 33, 1000]),)],
    {
        "Close for slow units, but a bias of 0 gives a time scale of 2.": lambda s: s.log(),
        "That is the share that is kept. Which bias gives it?": lambda s: 1 - 1 / s,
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

factors = torch.polar(torch.full((5,), 0.8), 2 * torch.pi * torch.arange(5) / 5)
held = sum(x * factors**k for k, x in enumerate([3, -7, 2, 9, 4]))
reading = Exercise(
    lambda h, a, k: (h / a**k).mean().real,
    [(held, factors, k) for k in (1, 0, 3)],
    {
        "That turns the arrows on. Turn them back.": lambda h, a, k: (h * a**k).mean().real,
        "The direction is right, but the input has also shrunk.": lambda h, a, k: (
            (h / a.sgn() ** k).mean().real
        ),
    },
)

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
