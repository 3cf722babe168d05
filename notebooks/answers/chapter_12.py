"""The answers to chapter 12, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

values = torch.tensor([[0.8, 1.3], [0.9, 1.1], [1.2, 0.6], [1.0, 0.7], [0.5, 1.4]])
starts = torch.tensor([[1, 1], [0, 0], [1, 0], [0, 1], [0, 0]]).bool()

differencing = Exercise(
    lambda p, starts, dt: (p - p.roll(1, 0)) / dt * ~starts,
    [(values, starts, 0.05)],
    {
        "A first step is compared with another episode's last.": lambda p, s, dt: (
            p.diff(dim=0, prepend=p[:1]) / dt
        ),
        "That is the distance moved. Divide by the time.": lambda p, s, dt: (p - p.roll(1, 0)) * ~s,
        "That looks at the next position, which the agent has not seen.": lambda p, s, dt: (
            (p.roll(-1, 0) - p) / dt * ~s
        ),
    },
)


def sums(velocities, starts, dt):
    episodes = starts.cumsum(0)  # [T, B]
    earlier = torch.ones(len(starts), len(starts)).tril()[..., None]
    return dt * (earlier * (episodes[:, None] == episodes) * velocities).sum(1)


summing = Exercise(
    sums,
    [(values, starts, 0.05)],
    {
        "The sum runs on into the next episode.": lambda v, s, dt: dt * v.cumsum(0),
        "Clear first, then add: a first step's own velocity counts.": lambda v, s, dt: sums(
            v * ~s, s, dt
        ),
        "A distance is a velocity times the time.": lambda v, s, dt: sums(v, s, 1),
    },
)

counting = Exercise(
    8,
    mistakes={
        "That is one update's rows. An update comes only every 32 steps.": 256,
        "That is their number.": 4096,
        "That is steps for each row. Turn it over.": 0.125,
    },
)

lab = Lab(
    24,
    100,
    "With its speed in the observation, the agent should bounce as well as one with memory.",
    {
        "Two inputs make the network larger.": "It had two before, of which one was always 0.",
        "The LSTM now has something to remember.": "It still begins every step from zeros.",
        "It can now tell rising from falling, within one step.": "",
    },
)
