"""An agent's wiring, as boxes and arrows."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rnnrl_lessons.figures.grids import EPISODE_COLOURS
from rnnrl_lessons.figures.style import INK, subplots

_FILLS = {"data": "white", "memory": EPISODE_COLOURS[0], "layer": "#E6E6E6", "loss": "#F5B895"}


def wiring(
    boxes: Mapping[str, tuple[float, float, str]], arrows: Sequence[tuple], ax: Axes | None = None
) -> Figure:
    """Draw boxes, and arrows between them.

    Args:
        boxes: By its text, each box's `x` and `y` in inches, and its kind: `"data"`, `"memory"`,
            `"layer"` or `"loss"`. An arrow names a box by the first line of its text.
        arrows: Each `(source, target)`, then optionally a label, then how far it bends, as 0.3.
    """
    xs, ys, _ = zip(*boxes.values())
    ax = ax or subplots(size=(max(xs) - min(xs) + 1.6, max(ys) - min(ys) + 0.9))[1]
    ax.set(xlim=(min(xs) - 0.8, max(xs) + 0.8), ylim=(min(ys) - 0.45, max(ys) + 0.45))
    ax.set_axis_off()
    centred: dict[str, Any] = {"ha": "center", "va": "center", "color": INK}
    drawn = {}
    for text, (x, y, kind) in boxes.items():
        edge = "none" if kind == "data" else INK
        box = {"boxstyle": "round,pad=0.45", "fc": _FILLS[kind], "ec": edge, "lw": 0.8}
        drawn[text.splitlines()[0]] = ax.text(x, y, text, size=10, bbox=box, **centred)
    for arrow in arrows:
        source, target, label, bend = arrow + ("", 0)[len(arrow) - 2 :]
        (x0, y0), (x1, y1) = drawn[source].get_position(), drawn[target].get_position()
        ends = {"patchA": drawn[source].get_bbox_patch(), "patchB": drawn[target].get_bbox_patch()}
        look = {"arrowstyle": "-|>", "color": INK, "connectionstyle": f"arc3,rad={bend}"}
        ax.annotate("", (x1, y1), (x0, y0), arrowprops=ends | look, zorder=4)
        x, y = (x0 + x1 + bend * (y1 - y0)) / 2, (y0 + y1 - bend * (x1 - x0)) / 2
        ax.text(x, y, label, size=9, bbox={"fc": "w", "ec": "none", "pad": 1}, zorder=5, **centred)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure
