"""The answers to chapter 1's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise


def differences(positions, dt):
    return torch.stack([(x - positions[max(t - 1, 0)]) / dt for t, x in enumerate(positions)])


smallest_stack = Exercise(
    11,
    mistakes={
        "The stack includes the present frame, so 10 frames reach back 9 steps.": 10,
        "That would do, but one frame fewer does too.": 12,
    },
)
velocities = Exercise(
    differences,
    [(torch.tensor([[1.0, 5], [2, 5], [4, 3], [7, 0]]), 0.5), (torch.randn(5, 3), 0.02)],
    {
        "Row 0 has no past, but you gave it the last row.": lambda x, dt: (x - x.roll(1, 0)) / dt,
        "That is the distance moved. Divide by dt.": lambda x, dt: differences(x, 1),
        "The first row is missing. Its velocity is 0.": lambda x, dt: x.diff(dim=0) / dt,
        "A velocity has a sign.": lambda x, dt: differences(x, dt).abs(),
    },
)

dark_cart = Exercise(
    lambda state, push: (sum(state) + push, state[1] + push),
    [((0, 0), 1), ((5, 2), -1), ((-3, 4), 3)],
    {
        "The velocity changes first, and then moves the cart.": lambda s, a: (sum(s), s[1] + a),
        "The cart keeps its velocity from step to step.": lambda s, a: (s[0] + a, a),
    },
)
