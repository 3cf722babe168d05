"""Figures drawn from real tensors and real runs. `show` displays one in a notebook."""

from rnnrl_lessons.figures import diagrams
from rnnrl_lessons.figures.animation import film, side_by_side
from rnnrl_lessons.figures.curves import learning_curves, seed_dots
from rnnrl_lessons.figures.explorers import explore, sequence_explorer
from rnnrl_lessons.figures.frames import show_frames
from rnnrl_lessons.figures.grids import grid, legend, tensors
from rnnrl_lessons.figures.networks import wiring
from rnnrl_lessons.figures.style import COLOURS, save, show, show_png, subplots
from rnnrl_lessons.figures.unrolled import Chain, through_time

__all__ = [
    "COLOURS",
    "Chain",
    "diagrams",
    "explore",
    "film",
    "grid",
    "learning_curves",
    "legend",
    "save",
    "seed_dots",
    "sequence_explorer",
    "show",
    "show_frames",
    "show_png",
    "side_by_side",
    "subplots",
    "tensors",
    "through_time",
    "wiring",
]
