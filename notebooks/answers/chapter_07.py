"""The answers to chapter 7's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def leaky_sum(inputs, state, starts):
    outputs = []
    for x, start in zip(inputs, starts):
        outputs.append(state := 0.5 * torch.where(start, 0, state) + x)
    return torch.stack(outputs), state


def burnt_in(memory, inputs, state, starts, k):
    return memory(torch.cat([inputs[:k].detach(), inputs[k:]]), state, starts)[0][k:]


slow_memory = Exercise(
    22,
    mistakes={
        "After 21 steps, 10.9% of the error is left.": 21,
        "That would do for a memory that keeps half.": 4,
    },
)

inputs = torch.randint(-8, 9, (5, 2)).float().requires_grad_()
starts = torch.tensor([[0, 0], [0, 1], [0, 0], [1, 0], [0, 0]]).bool()
splitting = Exercise(
    burnt_in,
    [(leaky_sum, inputs, torch.tensor([16.0, 32]), starts, k) for k in (2, 0)],
    {
        "The stored state belongs before the burn-in, not after it.": lambda m, x, state, s, k: m(
            x[k:], state, s[k:]
        )[0],
        "The burn-in's outputs would enter the loss.": lambda m, x, state, s, k: m(x, state, s)[0],
        "The gradient flows into the burn-in.": lambda m, x, state, s, k: m(x, state, s)[0][k:],
    },
    gradients=True,
)
storage = Exercise(
    128,
    mistakes={
        "An LSTM's hidden state is two vectors, h and c.": 64,
        "Only every fourth hidden state is stored.": 512,
    },
)

shortest_burn_in = Exercise(
    lambda gap, length: (gap, max(gap - (length - 1), 0)),
    [(12, 10), (3, 2), (2, 8)],
    {
        "From cue to question there are gap + 1 rows.": lambda g, n: (g, max(g - n, 0)),
        "A burn-in is never negative.": lambda g, n: (g, g + 1 - n),
    },
)

lab = Lab(
    -0.3,
    0.3,
    "It still remembers. Does `sample` return zeros, with a burn-in of 1?",
    {
        "No gradient reaches the cue.": "None did before, either, and it learned.",
        "Burn-in and window together no longer reach the cue.": "",
        "The target network has a different state.": "Both networks begin from the same zeros.",
    },
)
