"""The answers to chapter 9's exercises, and typical mistakes."""

from functools import partial

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def normalized(values, mask, correction=0):
    real = values[mask]
    variance = (real - real.mean()).square().sum() / (len(real) - correction)
    return torch.where(mask, (values - real.mean()) / (variance.sqrt() + 1e-8), 0)


values = torch.tensor([[4.0, 1.0], [6.0, 9.0], [2.0, 9.0]])
three = torch.tensor([[True, False], [True, False], [True, False]])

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
