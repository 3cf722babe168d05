"""The answers to chapter 13's exercises, and typical mistakes."""

import math

from rnnrl_lessons.exercises import Exercise, Lab

slow_enough = Exercise(
    lambda gap, left: 1 / (1 - left ** (1 / gap)),
    [(3, 0.125), (12, 0.7), (40, 0.01)],
    {
        "That is the share kept on each step. Turn it into a time scale.": lambda gap, left: (
            left ** (1 / gap)
        ),
        "That is the approximation with e, which is half a step short.": lambda gap, left: (
            -gap / math.log(left)
        ),
    },
)
loudness = Exercise(
    lambda n: min(math.sqrt(n), 10),
    [(9,), (50,), (400,)],
    {
        "Divide by the standard deviation, and not by the variance.": lambda n: min(n, 10),
        "The program clips its inputs at 10.": lambda n: math.sqrt(n),
    },
)

lab = Lab(
    0.72,
    1,
    "That is little more than a guess. Is the flag 1?",
    {
        "The flag lets the gradient go further back.": "It reached the first step in both runs.",
        "The flag tells the memory which input to write.": "",
        "The flag shows the agent which way to turn.": "It is the same for both cues.",
    },
)
