"""Appendix E's exercises."""

import torch

from rnnrl_lessons.exercises import Exercise

real = torch.tensor([[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]).bool().T
firsts = torch.tensor([[1, 0, 1, 0, 0], [0, 0, 0, 0, 1]]).bool().T
counted = Exercise(
    lambda mask, starts: mask[:-1] & mask[1:] & ~starts[1:],
    [(real, firsts)],
    {
        "A last step would predict the next episode's first.": lambda m, s: m[:-1] & m[1:],
        "It is the predicted row that must not be a start.": lambda m, s: m[:-1] & m[1:] & ~s[:-1],
        "The row that predicts must be real too.": lambda m, s: m[1:] & ~s[1:],
    },
)
