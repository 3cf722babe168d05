"""A panel of a study in sentences, as a table and as a plot."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from rnnrl_lessons.figures.style import COLOURS, INK
from rnnrl_lessons.studies import store
from rnnrl_lessons.studies.arms import REVISION, Arm, Contrast, Panel, Study
from rnnrl_lessons.studies.intervals import difference, iqm
from rnnrl_lessons.studies.tuning import at_edge

_FEWEST_SEEDS = 5
_NAMES = {
    "return": "final return",
    "training_return": "return while training",
    "return_in_time": "return at equal CPU",
    "return_2x": "return at 2× the length",
    "return_4x": "return at 4× the length",
    "cpu_seconds": "CPU seconds",
    "q_discrepancy": "Q discrepancy (%)",
    "clipped_at_once": "clipped at once (%)",
    "drift_1": "drift after 1 epoch (%)",
    "drift_6": "drift after 6 epochs (%)",
}


def scores(arm: Arm | str, measure: str = "return", folder: str | Path = store.BOOK) -> list[float]:
    """One measure of an arm, given as such or by name, for each reported seed in order.

    A failed run has none.
    """
    if not Path(folder).expanduser().is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Give the one that `run` was given.")
    values = [row.get(measure) for row in store.read(arm, folder)]
    if text := [value for value in values if isinstance(value, str)]:
        raise ValueError(
            f"{getattr(arm, 'name', arm)}.csv has {text[0]!r} as {measure}. That must be a number."
        )
    return [value for value in values if value is not None and math.isfinite(value)]


def failures(study: Study, folder: str | Path = store.BOOK) -> list[str]:
    """A line for each run that failed, tuning runs too."""
    return [
        f"{arm.name}, seed {row['seed']}, rate {row['learning_rate']}: {row['error']}"
        for arm in study.arms
        for row in store.read(arm, folder, None)
        if row["error"]
    ]


def stale(study: Study, folder: str | Path = store.BOOK) -> list[str]:
    """The names of the arms that hold runs of another revision of the training code."""
    return [
        arm.name
        for arm in study.arms
        if any((row.get("revision") or 1) != REVISION for row in store.read(arm, folder, None))
    ]


def stored(folder: str | Path) -> Panel:
    """Whatever `folder` holds, for `table` and `plot`: also arms that no study has any more."""
    names = sorted(file.stem for file in Path(folder).expanduser().glob("*.csv"))
    if not names:
        raise FileNotFoundError(f"{folder} holds no results. Give the folder that `run` was given.")
    arms = {name: Arm(name, "ppo", "", 1) for name in names}  # a file is found by the name alone
    rows = [row for arm in arms.values() for row in store.read(arm, folder)]
    measures = dict.fromkeys(name for row in rows for name in store.measures(row))
    return Panel(Path(folder).name, tuple(measures) or ("return",), arms)


def findings(panel: Panel, folder: str | Path = store.BOOK) -> list[str]:
    """A sentence for each of the panel's contrasts, from the 95% interval of the difference.

    It *does not matter* if the interval lies within the margin. Otherwise it is *clear* if the
    interval excludes 0, and *undecided* if not.
    """
    return [_finding(panel, contrast, folder) for contrast in panel.contrasts]


def _finding(panel: Panel, c: Contrast, folder: str | Path) -> str:
    first, second = (scores(panel.arms[label], c.measure, folder) for label in (c.first, c.second))
    what = f"“{c.first}” less “{c.second}”, {_NAMES.get(c.measure, c.measure)}"
    if min(len(first), len(second)) < _FEWEST_SEEDS:
        return f"Undecided: {what}, needs {_FEWEST_SEEDS} seeds or more."
    gap = difference(first, second)
    numbers = gap.value, gap.low, gap.high
    shown = [rounded(x, first + second) for x in numbers]
    if -c.margin < gap.low and gap.high < c.margin:
        answer = f"Does not matter (within {c.margin:g})"
    elif gap.low > 0 or gap.high < 0:
        answer = "Clear"  # so nothing may be shown as 0
        shown = [text if float(text) else f"{x:.1g}" for text, x in zip(shown, numbers)]
    else:
        answer = "Undecided"
    value, low, high = shown
    return f"{answer}: {what}, is {value} ({low} to {high})."


def table(panel: Panel, folder: str | Path = store.BOOK) -> str:
    """A Markdown table, padded to read as text: each interquartile mean and its 95% interval.

    Here as in `scores` and `plot`, `folder` is by default the results that come with the book.
    """
    seeds, rates = [], []
    for arm in panel.arms.values():
        rows = store.read(arm, folder)
        rate = f"{rows[0]['learning_rate']:g}" if rows and "learning_rate" in rows[0] else ""
        rates.append(rate + (" (edge)" if at_edge(arm, folder) else ""))
        seeds.append(f"{len(rows)}{_failed(arm, folder)}")
    measured = {m: [scores(arm, m, folder) for arm in panel.arms.values()] for m in panel.measures}
    return markdown(list(panel.arms), {"seeds": seeds, "rate": rates}, measured)


def markdown(
    labels: list[str], texts: dict[str, list[str]], measured: dict[str, list[list[float]]]
) -> str:
    """A row for each label. The columns are `texts`, and then a summary of each cell's seeds."""
    header = ["", *texts, *(_escaped(_NAMES.get(name, name)) for name in measured)]
    columns = [map(_escaped, labels), *texts.values(), *map(_column, measured.values())]
    lines = [header, *map(list, zip(*columns))]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _escaped(label: str) -> str:
    """On one line, and with nothing that Markdown would act on."""
    return re.sub(r"[\\|*`<\[$~&]|\b_|_\b", r"\\\g<0>", " ".join(label.split()))


def plot(
    panels: Sequence[Panel],
    folder: str | Path = store.BOOK,
    measures: Sequence[str] | None = None,
) -> Figure:
    """A row of plots for each panel: every seed faintly, behind the mean and its interval.

    Args:
        measures: Draw these, and not each panel's own.
    """
    heights = [0.95 + 0.27 * len(panel.arms) for panel in panels]
    columns = max(len(measures or panel.measures) for panel in panels)
    figure = Figure(figsize=(max(7.2, 2 * columns + 1), sum(heights)), layout="constrained")
    rows = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for row, panel in zip(rows, panels):
        _draw_panel(row, panel, folder, measures or panel.measures)
    return figure


def _draw_panel(row: SubFigure, panel: Panel, folder: str | Path, measures: Sequence[str]) -> None:
    row.suptitle(panel.title, parse_math=False, fontsize=11)
    axes = row.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for ax, measure in zip(axes, measures):
        for y, arm in enumerate(panel.arms.values()):
            if values := scores(arm, measure, folder):
                _draw_arm(ax, y, values)
        ax.set_xlabel(_NAMES.get(measure, measure), parse_math=False)
        if measure == "cpu_seconds":
            ax.set_xlim(left=0)
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(axis="y", length=0)
        ax.grid(color="#E6E6E6")
        ax.set_axisbelow(True)
    labels = [label + _failed(arm, folder) for label, arm in panel.arms.items()]
    axes[0].set_yticks(range(len(labels)), labels, parse_math=False)
    axes[0].set_ylim(len(labels) - 0.4, -0.6)


def _draw_arm(ax: Axes, y: int, values: list[float]) -> None:
    spread = np.linspace(-0.27, 0.27, len(values))  # so that equal seeds do not hide each other
    ax.scatter(values, y + spread, s=14, color=COLOURS[0], alpha=0.35, linewidths=0)
    mean = iqm(values)
    if len(values) > 1:
        ax.plot([mean.low, mean.high], [y, y], color=INK, linewidth=1.6)
    ax.plot(mean.value, y, "D", color=INK, markersize=4.5)


def _failed(arm: Arm, folder: str | Path) -> str:
    count = sum(bool(row["error"]) for row in store.read(arm, folder, None))
    return f" ({count} failed)" if count else ""


def _column(arms: list[list[float]]) -> list[str]:
    """A cell for each arm's scores, all with the same number of decimals."""
    every = [value for values in arms for value in values]
    return [_cell(values, every) if values else "none" for values in arms]


def _cell(values: list[float], like: list[float]) -> str:
    mean = iqm(values)
    value, low, high = (rounded(x, like) for x in (mean.value, mean.low, mean.high))
    return f"{value} ({low} to {high})" if len(values) > 1 else value


def rounded(value: float, like: Sequence[float]) -> str:
    """With as many decimals as give the largest of `like` two or three digits."""
    largest = max(map(abs, like)) or 1
    return f"{value:z.{max(0, 2 - math.floor(math.log10(2 * largest)))}f}"
