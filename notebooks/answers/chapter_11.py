"""The answers to chapter 11, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

counting = Exercise(
    432**2,
    mistakes={
        "That is the length of one shrunken picture. The matrix is square.": 432,
        "Each colour channel has cells of its own.": 144**2,
        "The channels are whitened together, since they move together too.": 3 * 144**2,
    },
)

pictures = torch.tensor([[3.0, 4, 1], [7, 9, 2], [1, 1, 6], [5, 8, 3], [9, 9, 0]])
whitening = Exercise(
    lambda x, variances, u: (x - x.mean(0)) @ u @ variances.rsqrt().diag() @ u.T,
    [(pictures, *torch.linalg.eigh(pictures.T.cov()))],
    {
        "Subtract the mean picture first.": lambda x, v, u: x @ u / v.sqrt() @ u.T,
        "Divide by standard deviations, not variances.": lambda x, v, u: (
            (x - x.mean(0)) @ u / v @ u.T
        ),
        "That is white, but no longer a picture. Turn it back.": lambda x, v, u: (
            (x - x.mean(0)) @ u / v.sqrt()
        ),
    },
)

acted = torch.tensor([[1, 1], [1, 0], [0, 1], [1, 1], [1, 1]]).bool()
visible = torch.tensor([[0, 1], [1, 1], [1, 1], [1, 0], [0, 1]]).bool()
guessing = Exercise(
    lambda acted, visible: acted[:-1] & visible[1:],
    [(acted, visible)],
    {
        "The row after a final row belongs to another episode.": lambda a, v: v[1:],
        "It is the picture being guessed that must not be blank.": lambda a, v: (a & v)[:-1],
        "A final row's picture can be guessed. It is the final row that cannot guess.": (
            lambda a, v: (a & v)[1:]
        ),
    },
)

lab = Lab(
    0,
    0.4,
    "With so high a floor, the agent should do little better than chance.",
    {
        "The matrix can no longer be inverted.": "A higher floor only makes the division safer.",
        "All directions are divided by about the same number, so the ball stays faint.": "",
        "The LSTM forgets the ball sooner.": "Its gates are as they were. Look at what it reads.",
    },
)
