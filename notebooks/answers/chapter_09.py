"""The answers to chapter 9's exercises, and typical mistakes."""

from functools import partial

import torch

from rnnrl_lessons import studies
from rnnrl_lessons.exercises import Exercise, Lab


def by_loops(starts, context, cut=True, limit=True):
    found = torch.zeros(len(starts), dtype=torch.long)
    for t, start in enumerate(starts):
        found[t] = 1 if t == 0 or (start and cut) else found[t - 1] + 1
    return found.clamp(max=context) if limit else found


reach = Exercise(
    15,
    mistakes={
        "Each layer's context includes the present step, which must not count twice.": 16,
        "That is one layer. The second reads outputs that have each looked further back.": 8,
    },
)
some_starts = torch.tensor([1, 0, 0, 0, 0, 1, 0, 1]).bool()
counting = Exercise(
    by_loops,
    [(some_starts, 3), (some_starts, 4), (some_starts[:6], 1)],
    {
        "That looks into the episode before.": partial(by_loops, cut=False),
        "That looks further back than the context.": partial(by_loops, limit=False),
    },
)
middle = Exercise(
    lambda returns: studies.iqm(returns.tolist()).value,
    [(torch.tensor([500.0, 20, 410, 480, 130, 500, 300, 490]),), (torch.randn(12),)],
    {
        "That is the plain mean. Drop a quarter at each end first.": lambda r: r.mean(),
        "Sort first: it is the best and worst seeds that go.": lambda r: r[2:-2].mean(),
        "That is the median. Average the whole middle half.": lambda r: r.quantile(0.5),
    },
)

overfitting = Exercise(
    100,
    mistakes={
        "On new steps it would be no better than that. But these are the fitted ones.": 0.0,
        "Each weight can fit one step exactly, and there are as many weights as steps.": 50,
    },
)

lab = Lab(
    0.9,
    1,
    "That is a guess. Remove the two lines that hide the last action.",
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
