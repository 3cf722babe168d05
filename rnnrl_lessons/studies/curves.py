"""From many runs to a paper's figure: group the seeds, then draw and tabulate each group."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rnnrl_lessons import runs
from rnnrl_lessons.agents import agent_class
from rnnrl_lessons.figures.curves import binned, label_curves
from rnnrl_lessons.figures.style import INK, subplots
from rnnrl_lessons.studies import store
from rnnrl_lessons.studies.intervals import iqm
from rnnrl_lessons.studies.reports import markdown
from rnnrl_lessons.support.settings import suggest

_BINS = 25
_QUANTITIES = {"return": "return while training", "evaluations": "greedy return"}
_OF_THE_PLAN = ("env", "env_kwargs", "function", "eval_env", "eval_function", "steps", "clone")


@dataclass
class Curve:
    """What one run logged at each step, and the numbers that sum it up, by name."""

    steps: list[float]
    values: list[float]
    measures: dict[str, float]


Groups = Mapping[str, list[Curve]]


def groups(*paths: str | Path, show: str = "return") -> dict[str, list[Curve]]:
    """The curves of runs, in groups that differ only in their seed.

    A group is named by the settings in which it differs from the others. If no two runs are seeds
    of one experiment, each is named by its folder.

    Args:
        paths: Folders of runs, folders that hold those, or of results that `record` gave a curve.
        show: `"return"`, `"evaluations"`, or a diagnostic such as `"entropy"`.
    """
    recorded: dict[str, list[Curve]] = {}
    folders: dict[Path, str] = {}
    for given in map(str, paths):
        path = Path(given).expanduser()
        inner = sorted(file.parent for file in path.glob(f"*/{runs.CHECKPOINT}"))
        if not inner and not (path / runs.CHECKPOINT).exists() and (arms := _recorded(path, show)):
            recorded |= {f"{given}: {k}" if len(paths) > 1 else k: v for k, v in arms.items()}
        else:
            names = [str(Path(given, each.name)) for each in inner] or [given]
            folders |= {Path(name).expanduser().resolve(): name for name in names}
    return _of_runs(folders.values(), show) | recorded


def _of_runs(folders: Iterable[str], show: str) -> dict[str, list[Curve]]:
    found: list[tuple[dict, dict[int, tuple[str, Curve]]]] = []  # settings, and its runs by seed
    for folder in folders:
        data = runs.read_checkpoint(folder)
        settings, seed = _settings(data), data["plan"]["seed"]
        # A seed that comes again is no new seed. That run differs in something that is not stored.
        seeds = next((each for s, each in found if s == settings and seed not in each), {})
        if not seeds:
            found.append((settings, seeds))
        seeds[seed] = folder, _curve(folder, data.get("logs"), show)
    named = {}
    for settings, seeds in found:
        own = [f"{k}={v}" for k, v in settings.items() if any(s.get(k, v) != v for s, _ in found)]
        label, (first, _) = ", ".join(own) or settings["algorithm"], next(iter(seeds.values()))
        if all(len(each) == 1 for _, each in found) or label in named:
            label = first
        named[label] = [curve for _, curve in seeds.values()]
    return named


def _settings(data: dict[str, Any]) -> dict[str, Any]:
    """All that a run was told, but for its seed and what cannot change its result."""
    agent, plan = data["agent"], data["plan"]
    task = {name: plan.get(name) for name in _OF_THE_PLAN}
    cls = agent_class(agent["algorithm"]).settings_class
    defaults = {name: value for name, value in vars(cls()).items() if name != "quirks"}
    told = defaults | agent["settings"] | agent["functions"]
    return {"algorithm": agent["subclass"] or agent["algorithm"]} | task | told


def _curve(folder: str, logs: Any, show: str) -> Curve:
    if not logs:
        raise ValueError(f"{folder} holds an agent, but no logs. Give the folder of a run.")
    if show in _QUANTITIES:
        log = logs["history" if show == "return" else show]
        steps, values = log["step"], log["return"]
        if not steps:
            lack = "finished no episode" if show == "return" else "no evaluation (--eval-every)"
            raise ValueError(f"{folder} had {lack} at its last checkpoint.")
    else:
        rows = [row for row in zip(*logs["diagnostics"].values()) if row[1] == show]
        if not rows:
            known = {*_QUANTITIES, *logs["diagnostics"]["name"]}
            raise ValueError(f"{folder} has logged no {show!r}. {suggest(show, known)}")
        steps, values = [row[0] for row in rows], [row[2] for row in rows]
    late = [value for step, value in zip(steps, values) if step >= 0.9 * steps[-1]]
    measures = {"steps": steps[-1], f"{_QUANTITIES.get(show, show)}, last tenth": np.mean(late)}
    if evaluated := logs["evaluations"]["return"]:
        measures["last evaluation"] = evaluated[-1]
    return Curve(steps, values, {name: x for name, x in measures.items() if np.isfinite(x)})


def _recorded(folder: Path, show: str) -> dict[str, list[Curve]]:
    found: dict[str, list[Curve]] = {}
    for file in sorted(folder.glob("*.csv")):
        rows = [row for row in store.read(file.stem, folder) if store.curve(row)]
        if rows and show != "return":
            raise ValueError(f"{file} holds only the curve of the return. Leave --show out.")
        for row in rows:
            measures = {name: row[name] for name in store.measures(row) if row[name] is not None}
            points = store.curve(row)
            found.setdefault(file.stem, []).append(Curve([*points], [*points.values()], measures))
    return found


def plot_curves(
    groups: Groups,
    published: Mapping[str, float] | None = None,
    show: str = "return",
    title: str = "",
    ax: Axes | None = None,
) -> Figure:
    """Each group's interquartile mean, over a band that is its 95% interval.

    A line ends where the shortest of its runs does.

    Args:
        published: Scores from elsewhere, by name. Each is drawn as a dotted level.
        show: What `groups` was told.
    """
    ax, lines = ax or subplots()[1], list[Any]()
    for curves in groups.values():
        edges = np.linspace(0, min(curve.steps[-1] for curve in curves), _BINS + 1)
        steps = np.ma.stack([binned(c.steps, c.steps, edges) for c in curves]).mean(0)
        values = np.ma.stack([binned(c.steps, c.values, edges) for c in curves])
        values = np.ma.masked_invalid(values)
        seen = values.count(0) > 0
        means = [iqm(column.compressed()) for column in values.T[seen]]
        marker = "o" if len(means) < _BINS / 2 else ""
        lines += ax.plot(steps[seen], [m.value for m in means], marker=marker, markersize=3)
        band = np.ma.masked_invalid([[m.low for m in means], [m.high for m in means]])
        ax.fill_between(steps[seen], *band, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    for name, score in (published or {}).items():
        ax.axhline(score, color=INK, linestyle=":", linewidth=1)
        place = ax.get_yaxis_transform()
        text = ax.text(0.01, score, name, transform=place, va="bottom", size=8, parse_math=False)
        text.set_bbox({"color": "white", "alpha": 0.8, "pad": 0})  # a curve may run through it
    labels = [f"{k} ({len(v)} seeds)" if len(v) > 1 else k for k, v in groups.items()]
    label_curves(ax, lines, labels, _QUANTITIES.get(show, show), title)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def curve_table(groups: Groups) -> str:
    """A Markdown table like a study's: a row for each group, and a column for each measure."""
    names = dict.fromkeys(k for curves in groups.values() for c in curves for k in c.measures)
    columns = {
        name: [[c.measures[name] for c in each if name in c.measures] for each in groups.values()]
        for name in names
    }
    return markdown(list(groups), {"seeds": [str(len(each)) for each in groups.values()]}, columns)
