"""The answers to chapter 5's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

fading = Exercise(
    11,
    mistakes={
        "After 10 steps, 10.7% of the error is still there.": 10,
        "That would do for a memory that keeps half.": 4,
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
