"""The answers to chapter 17's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise
from rnnrl_lessons.sequences import masked_mean

logged = torch.tensor([0.3, -0.7, 0.2, 0.9, -0.4, 0.6])
firsts = torch.tensor([1, 0, 0, 1, 1, 0]).bool()
last_actions = Exercise(
    lambda actions, starts: actions.roll(1).masked_fill(starts, 0),
    [(logged, firsts)],
    {
        "An episode begins with the last action of the one before.": lambda a, s: a.roll(1),
        "That is each step's own action, which is its label.": lambda a, s: a.masked_fill(s, 0),
        "That is the next action.": lambda a, s: a.roll(-1).masked_fill(s, 0),
    },
)


def errors(labels):
    return labels.diff(dim=0, prepend=torch.zeros_like(labels[:1])).square()


real = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]]).bool().T
padded = torch.tensor([[0.8, 0.5, -0.1, 0.2], [-0.6, -0.2, 7.0, -3.0]]).T
copycat = Exercise(
    lambda labels, mask: masked_mean(errors(labels), mask),
    [(padded, real)],
    {
        "That counts the padding.": lambda y, m: errors(y).mean(),
        "Divide by the number of real steps.": lambda y, m: (errors(y) * m).mean(),
        "The first step counts too.": lambda y, m: masked_mean(errors(y)[1:], m[1:]),
    },
)
best_guess = Exercise(
    -0.2,
    mistakes={
        "That is the label for one of the speeds. The student cannot tell which it has.": -0.5,
        "That is the label if the cart is rolling home. It may be rolling away.": 0.1,
        "The teacher pushes towards the middle.": 0.2,
    },
)
