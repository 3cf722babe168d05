"""The answers to chapter 10's exercises, and typical mistakes."""

from functools import partial

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def rows_of(written, capacity, first, length):
    return (max(written - capacity, 0) + first + torch.arange(length)) % capacity


def normalized(values, mask, correction=0):
    real = values[mask]
    variance = (real - real.mean()).square().sum() / (len(real) - correction)
    return torch.where(mask, (values - real.mean()) / (variance.sqrt() + 1e-8), 0)


values = torch.tensor([[4.0, 1.0], [6.0, 9.0], [2.0, 9.0]])
three = torch.tensor([[True, False], [True, False], [True, False]])

wrong_value = Exercise(
    1 / (1 - 0.5 / 2),
    mistakes={
        "That is the true value. This agent drops the next value half the time.": 2,
        "That drops it every time. Only half of the steps are truncated.": 1,
    },
)
normalising = Exercise(
    normalized,
    [
        (values, three),
        (values, values < 5),
        (values, values == 6),
        (values.where(three, torch.nan), three),
    ],
    {
        "torch's std divides by n - 1, which for one step gives NaN. Divide by n.": partial(
            normalized, correction=1
        ),
        "The padding is in the mean and the deviation.": lambda v, m: normalized(v, m | True).where(
            m, 0
        ),
    },
)
ring_rows = Exercise(
    rows_of,
    [(3, 5, 1, 2), (7, 5, 0, 3), (7, 5, 2, 3), (13, 5, 1, 4)],
    {
        "That counts from row 0, but a full ring begins elsewhere.": lambda w, c, first, n: (
            first + torch.arange(n)
        ),
        "Until the ring is full, the oldest step is in row 0.": lambda w, c, first, n: (
            (w + first + torch.arange(n)) % c
        ),
    },
)

lab = Lab(
    0.8,
    1,
    "One probe still fails. Add your diff to `repairs`.",
    {
        "The state was never cleared.": "Then the ratio test would have passed.",
        "The state was cleared one step late.": "Then Memory would have failed.",
        "One environment's start cleared the states of all.": "",
    },
    bug="""
- h = torch.where(start[:, None], 0, h)
- c = torch.where(start[:, None], 0, c)
+ if start.any():
+     h, c = torch.zeros_like(h), torch.zeros_like(c)
""",
)
truncated_share = Exercise(
    0.25,
    mistakes={
        "That is the share of steps that go on.": 0.75,
        "The value is half the true one, but that needs fewer truncations than half.": 0.5,
    },
)
