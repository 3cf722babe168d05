"""The answers to chapter 11's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def _deploy(step, observations, starts, clear=lambda start: start):
    state, actions = 0, []
    for observation, start in zip(observations, starts):
        action, state = step(observation, 0 if clear(start) else state)
        actions.append(action)
    return actions


def _running_sum(observation, state):
    return observation + state, observation + state


def _to_bounds(action, low, high):
    return low + (action.clamp(-1, 1) + 1) / 2 * (high - low)


state_size = Exercise(
    2 * 2 * 64 + 3 + 1,
    mistakes={
        "That leaves out the last action and the flag.": 256,
        "That leaves out the flag.": 259,
        "An LSTM's layer has both h and c.": 132,
        "The critic stays behind, and so does its state.": 516,
    },
)
deploying = Exercise(
    _deploy,
    [(_running_sum, [1, 2], [True, False]), (_running_sum, [1, 2, 10, 20], [True, False] * 2)],
    {
        "The state is carried, but never reset.": lambda *given: _deploy(*given, lambda _: False),
        "The state is zero at every step.": lambda *given: _deploy(*given, lambda _: True),
    },
)
scaling = Exercise(
    _to_bounds,
    [(torch.tensor([-1.0, 0.0, 1.0]), 2.0, 10.0), (torch.tensor([-3.0, 0.5, 1.5]), -1.0, 3.0)],
    {
        "The network can ask for more than 1. Clamp it.": lambda a, lo, hi: (
            lo + (a + 1) / 2 * (hi - lo)
        ),
        "That suits only bounds that are centred on 0.": lambda a, lo, hi: a.clamp(-1, 1) * hi,
    },
)

lab = Lab(
    -60,
    -26,
    "It still plays well. Replace agent.normalizer before you evaluate.",
    {
        "The hidden state was lost too.": "That begins each episode as zeros anyway.",
        "All temperatures now give the network the same input.": "",
        "The inputs are a little shifted.": "Work out the input for 16 and for 24.",
    },
)
clipped_ratio = Exercise(
    3.0,
    mistakes={
        "The ratio is today's probability of the stored action, over the stored one.": -3.0,
        "The squares are halved.": 6.0,
    },
)
