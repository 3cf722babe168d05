"""The answers to chapter 14's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

aliasing = Exercise(
    96,
    mistakes={
        "After 48 steps, every second unit has made only half a turn more than whole ones.": 48,
        "Only the fastest units come round so soon. Take the slowest.": 2,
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


def _counts(symbols, starts):
    rows = [torch.zeros(4)]
    for symbol, start in zip(symbols, starts):
        rows.append(rows[-1] * ~start + torch.eye(4)[symbol])
    return torch.stack(rows[1:])


counting = Exercise(
    _counts,
    [(torch.tensor([2, 2, 0, 2, 3, 3, 1]), torch.tensor([1, 0, 0, 0, 1, 0, 0]).bool())],
    {
        "The counts go on into the next episode.": lambda x, starts: torch.eye(4)[x].cumsum(0),
        "A step's own symbol counts too.": lambda x, starts: _counts(x, starts) - torch.eye(4)[x],
        "A start clears the sums before its symbol is added, and not after.": lambda x, starts: (
            _counts(x, starts.roll(1))
        ),
    },
)

lab = Lab(
    0.9,
    1,
    "That is a guess. Is LAST_ACTION true?",
    {
        "It chooses its first action by the cue, and reads it back.": "",
        "The normaliser remembers the cue.": "That holds only a mean over all episodes.",
        "The cue still shows at the turn.": "Then it would not have needed the last action.",
    },
)
outgrowing = Exercise(
    lambda F, H: next(k for k in range(999) if 64 * F * k > 4 * H * (F + H) + 64 * H),
    [(4, 32), (100, 32), (3, 16)],
    {
        "The head also has weights for the LSTM's output.": lambda F, H: (
            H * (F + H) // (16 * F) + 1
        ),
        "An LSTM has four layers inside.": lambda F, H: H * (F + H + 64) // (64 * F) + 1,
    },
)
