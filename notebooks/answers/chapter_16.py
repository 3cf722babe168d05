"""The answers to chapter 16's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise

reach = Exercise(
    38,
    mistakes={
        "That is for λ alone. The discount counts too.": 45,
        "That is for γ alone.": 230,
        "There the weight is still 0.103.": 37,
    },
)
perfect = Exercise(
    lambda inputs, returns: torch.stack([returns[inputs == each].mean() for each in inputs]),
    [(torch.tensor([4, 0, 4, 7, 0, 4]), torch.tensor([1.0, -3, 2, 5, 0, 9]))],
    {
        "It cannot tell apart steps that have the same input.": lambda inputs, returns: returns,
        "It can tell different inputs apart.": lambda inputs, returns: returns.mean().expand(6),
    },
)


forgetful_gain = Exercise(
    lambda lam, cost: 0.5 * (1 - lam) + 0.5 * lam**2 - cost,
    [(0.2, 0.1), (0.5, 0.3), (1.0, 0.1)],
    {
        "That is V(s). V(o) sees the hint on step 1.": lambda lam, cost: lam**2 / 2 - cost,
        "That is V(h). V(o) has forgotten the hint by step 2.": lambda lam, cost: 0.5 - cost,
    },
)
