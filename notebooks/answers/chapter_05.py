"""The answers to chapter 5's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def leaky(inputs, state):
    for x in inputs:
        state = 0.8 * state + x
    return state


def from_the_top(memory, inputs, first, length, late=0):
    return torch.stack([memory(inputs[: t + late], first) for t in range(0, len(inputs), length)])


fading = Exercise(
    11,
    mistakes={
        "After 10 steps, 10.7% of the error is still there.": 10,
        "That would do for a memory that keeps half.": 4,
    },
)
cut_points = Exercise(
    ["A3", "C0", "C1"],
    mistakes={
        "A slice that begins in mid-episode needs a stored state too.": ["A3", "C0"],
        "The rotation and the slices also cut episodes.": ["C0"],
    },
)
inputs, first = torch.randint(-9, 10, (6, 2)).float(), torch.tensor([5.0, -10])
refreshing = Exercise(
    from_the_top,
    [(leaky, inputs, first, length) for length in (3, 2, 6)],
    {
        "Those came out of each sequence. Take the ones that go in.": lambda m, x, first, n: (
            from_the_top(m, x, first, n, late=n)
        ),
        "The rollout begins in mid-episode, from `first`.": lambda m, x, first, n: from_the_top(
            m, x, 0 * first, n
        ),
    },
)

flags = torch.tensor([0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0]).bool()
exact_steps = Exercise(
    lambda starts, length: (starts.view(-1, length).cumsum(1) > 0).flatten(),
    [(flags, 4), (flags, 3)],
    {
        "Each new sequence loses the state again.": lambda starts, length: starts.cumsum(0) > 0,
        "The steps that follow a start are right too.": lambda starts, length: starts,
    },
)

lab = Lab(
    0.85,
    1,
    "That is near a guess. Is the length 8?",
    {
        "Eight steps are enough to rebuild a lost cue.": "The cue shows once. Nothing rebuilds it.",
        "Longer sequences make the stored states less stale.": "No stored state is used here.",
        "Every sequence happens to begin at an episode's start.": "",
    },
)
