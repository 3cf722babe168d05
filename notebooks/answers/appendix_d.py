"""Appendix D's exercises."""

from rnnrl_lessons.exercises import Exercise

reach = Exercise(
    15,
    mistakes={
        "Each layer's context includes the present step, which must not count twice.": 16,
        "That is one layer. The second reads outputs that have each looked further back.": 8,
    },
)
