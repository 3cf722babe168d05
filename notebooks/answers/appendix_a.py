"""Appendix A's exercises."""

from rnnrl_lessons.exercises import Exercise

cut_points = Exercise(
    ["A3", "C0", "C1"],
    mistakes={
        "A slice that begins in mid-episode needs a stored state too.": ["A3", "C0"],
        "The rotation and the slices also cut episodes.": ["C0"],
    },
)
