"""The answers to chapter 10's exercises, and typical mistakes."""

from rnnrl_lessons.exercises import Exercise, Lab

state_size = Exercise(
    2 * 64 + 3,
    mistakes={
        "That leaves out the last action.": 128,
        "The last action is one-hot, with a number for each of the three.": 129,
        "An LSTM's state has both h and c.": 67,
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
