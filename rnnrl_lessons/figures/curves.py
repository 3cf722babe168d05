"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rnnrl_lessons.figures.style import COLOURS, subplots


def learning_curves(
    runs: Mapping[str, Any], bins: int = 25, title: str = "", ax: Axes | None = None
) -> Figure:
    """Plot the return of training episodes against environment steps.

    Args:
        runs: By label, a run, its `history`, or a list of either (one for each seed). A list is
            drawn as its mean, over a band from its worst seed to its best.
        bins: Each curve averages the episodes that ended in this many equal stretches.
        ax: Draw here, and not in a new figure.
    """
    ax = ax or subplots()[1]
    (lines, labels), quantity = ax.get_legend_handles_labels(), "return while training"
    for label, given in runs.items():
        seeds = given if isinstance(given, Sequence) else [given]
        histories: list[Any] = [getattr(run, "history", run) for run in seeds]
        if not all(len(history["step"]) for history in histories):
            raise ValueError(f"{label!r} has no finished episode to plot. Train it for longer.")
        if not all("length" in history for history in histories):
            quantity = "return"  # these are not training episodes, but evaluations or the like
        edges = np.linspace(0, max(max(history["step"]) for history in histories), bins + 1)
        means = np.ma.stack([binned(each["step"], each["return"], edges) for each in histories])
        seen = means.count(0) > 0
        steps, means = ((edges[:-1] + edges[1:]) / 2)[seen], means[:, seen]
        (line,) = ax.plot(steps, means.mean(0), label=label, linewidth=2)
        lines, labels = [*lines, line], [*labels, label]
        if len(seeds) > 1:
            low, high = means.min(0), means.max(0)
            ax.fill_between(steps, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    label_curves(ax, lines, labels, quantity, title)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def seed_dots(scores: Mapping[str, Any], quantity: str, ax: Axes | None = None) -> Figure:
    """Draw a row for each label, with a dot for each of its seeds' scores."""
    ax = ax or subplots(size=(6.4, 0.9 + 0.4 * len(scores)))[1]
    for y, seeds in enumerate(scores.values()):
        ax.scatter(seeds, y + np.linspace(-0.2, 0.2, len(seeds)), s=26, color=COLOURS[0])
    ax.set_yticks(range(len(scores)), list(scores), parse_math=False)
    ax.set_xlabel(quantity, parse_math=False)
    ax.set_ylim(len(scores) - 0.4, -0.6)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def label_curves(ax: Axes, lines: list, labels: list, quantity: str, title: str) -> None:
    """Text stays text. Matplotlib would take $...$ for maths, and hide what starts with _."""
    ax.set(xlabel="environment steps")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    legend = ax.legend(lines, [""] * len(lines), frameon=False)
    texts = [*legend.get_texts(), ax.yaxis.label, ax.title]
    for text, words in zip(texts, [*labels, quantity, title]):
        text.set(text=words, parse_math=False)


def binned(steps: Sequence, values: Sequence, edges: np.ndarray) -> np.ma.MaskedArray:
    """The mean of the values whose steps fall into each bin, masked where there are none."""
    totals, _ = np.histogram(steps, edges, weights=values)
    counts, _ = np.histogram(steps, edges)
    return totals / np.ma.masked_equal(counts, 0)
