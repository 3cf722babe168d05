"""The answers to chapter 3's exercises, and typical mistakes."""

from functools import partial

import torch
from torch import nn

from rnnrl_lessons import unroll
from rnnrl_lessons.exercises import Exercise


def keep(h, start):
    return h


def zero(h, start):
    return h.masked_fill(start, 0)


def gru_steps(gru, inputs, h, starts, before=keep, after=keep):
    outputs = []
    for x, start in zip(inputs, starts[..., None]):
        output, h = gru(x[None], before(h, start))
        outputs.append(output)
        h = after(h, start)
    return torch.cat(outputs)


swapping = Exercise(
    [0, 1, 2, 0, 10],
    mistakes={
        "The output is taken after the clearing, so a first step shows 0.": [1, 1, 2, 12, 10],
        "Those are the outputs before the swap. After it, a start clears what was just added.": [
            1,
            2,
            3,
            10,
            20,
        ],
    },
)

starts = torch.tensor([[1, 0], [0, 0], [1, 0], [0, 1], [0, 0]]).bool()
inputs, state = torch.randn(5, 2, 3, requires_grad=True), torch.randn(2, 2, 4)
gru_loop = Exercise(
    lambda *arguments: unroll(*arguments, method="packed")[0],
    [
        (nn.GRU(3, 4), inputs, state[:1], starts),
        (nn.GRU(3, 4, num_layers=2), inputs, state, starts),
        (nn.GRU(3, 4), inputs, state[:1].index_fill(1, torch.tensor(0), torch.nan), starts),
    ],
    {
        "The hidden state is never cleared.": gru_steps,
        "It is cleared one step late: clear, then step.": partial(gru_steps, after=zero),
        "A NaN outlived its episode: select, don't multiply.": partial(
            gru_steps, before=lambda h, start: h * ~start
        ),
        "The gradient is cut at every step. Never detach inside a sequence.": partial(
            gru_steps, before=zero, after=lambda h, start: h.detach()
        ),
    },
    gradients=True,
)


def steps_since(stops):
    steps = torch.arange(len(stops))
    return steps - (steps * stops).cummax(0).values + 1


column = torch.tensor([0, 0, 1, 0, 0, 0, 0, 1, 0]).bool()
gradient_reach = Exercise(
    lambda starts, length: steps_since(starts | (torch.arange(len(starts)) % length == 0)),
    [(column, 4), (column, 9), (column, 3)],
    {
        "That is the memory's reach. The gradient also stops at a cut.": lambda s, n: steps_since(
            s
        ),
        "No gradient crosses an episode's start.": lambda s, n: torch.arange(len(s)) % n + 1,
    },
)
windows = Exercise(
    [3],
    mistakes={
        "The filling is input too, and it moves the state.": [0, 1, 2, 3],
        "After step 3, the window has lost the episode's beginning.": [3, 4, 5],
    },
)
