"""The answers to chapter 14's exercises, and typical mistakes."""

from rnnrl_lessons.exercises import Exercise, Lab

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
