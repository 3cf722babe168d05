"""The book's picture of a `[T, B]` tensor: a grid of cells, with time running down."""

from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from torch import Tensor

from rnnrl_lessons.figures.style import INK, subplots

# Pale enough for black text. Neighbours also differ in lightness, for print.
EPISODE_COLOURS = ("#8FC7EB", "#FBDFA0", "#7FCEB9", "#F0CFE1", "#EBA877", "#F8F3B0", "#B7B7D8")
PAD, GAP = -1, -2
_TEXT: dict[str, Any] = {"color": INK, "parse_math": False}
_EDGE: dict[str, Any] = {"edgecolor": INK, "linewidth": 0.6}
PADDING: dict[str, Any] = {"facecolor": "white", "edgecolor": "#999999", "hatch": "////", "lw": 0.6}
BURN_IN: dict[str, Any] = {"fill": False, "edgecolor": "#8A8A8A", "hatch": "..", "lw": 0}
BLANK: dict[str, Any] = {"facecolor": "#444444", **_EDGE}
_MARK: dict[str, Any] = {"linestyle": "", "markeredgecolor": INK, "clip_on": False, "zorder": 5}
ZEROED: dict[str, Any] = {"marker": "o", "markerfacecolor": "white", "markersize": 7, **_MARK}
STORED: dict[str, Any] = {"marker": "D", "markerfacecolor": INK, "markersize": 5.5, **_MARK}
DETACHED: dict[str, Any] = {"marker": "|", "markersize": 20, "markeredgewidth": 3, **_MARK}
GRADIENT: dict[str, Any] = {"color": "#D55E00", "linewidth": 2, "marker": "<"}


def grid(
    ax: Axes,
    episodes: Tensor,
    labels: list[list[str]] | None = None,
    *,
    zeroed: Tensor | None = None,
    stored: Tensor | None = None,
    burn_in: Tensor | None = None,
    sideways: bool = False,
    title: str = "",
) -> None:
    """Draw one cell for each step.

    Args:
        episodes: `[T, B]`, the number of each step's episode, which picks its colour.
            `PAD` is padding, and `GAP` is not drawn.
        labels: `[T][B]`, the text in each cell.
        zeroed, stored: `[T, B]`, bool: the state that goes into this step is zeros, or a stored
            one. The mark sits on the edge by which the state enters.
        burn_in: `[T, B]`, bool, true on steps that are replayed but not learned from.
        sideways: Let time run to the right, for long sequences.
    """
    T, B = episodes.shape
    for t in range(T):
        for b in range(B):
            x, y = (t, b) if sideways else (b, t)
            episode = int(episodes[t, b])
            if episode == GAP:
                continue
            colour = EPISODE_COLOURS[episode % len(EPISODE_COLOURS)]
            style = {"zorder": 0.9, **PADDING} if episode == PAD else {"facecolor": colour, **_EDGE}
            cell(ax, x, y, **style)
            if burn_in is not None and burn_in[t, b]:
                cell(ax, x, y, **BURN_IN)
            if labels and labels[t][b]:
                ax.text(x, y + 0.05, labels[t][b], ha="center", va="center", size=9, **_TEXT)
    for name, flags, style in (("zeroed", zeroed, ZEROED), ("stored", stored, STORED)):
        if flags is not None:
            times, columns = flags.nonzero().T.numpy()
            place = (times - 0.5, columns) if sideways else (columns, times - 0.5)
            ax.plot(*place, gid=name, in_layout=False, **style)
    frame(ax, *((T, B) if sideways else (B, T)), title)


def cell(ax: Axes, x: float, y: float, **style: Any) -> None:
    """A unit square centred on `(x, y)`."""
    ax.add_artist(Rectangle((x - 0.5, y - 0.5), 1, 1, in_layout=False, **style))


def frame(ax: Axes, width: int, height: int, title: str = "") -> None:
    """Fit bare axes round `width` by `height` square cells."""
    ax.set(xlim=(-0.6, width - 0.4), ylim=(height - 0.4, -0.7), xticks=[], yticks=[])
    ax.set_aspect("equal", anchor="N")
    ax.set_title(title, size=10, parse_math=False)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    ax.tick_params(length=0, labelsize=9)


def legend(figure: Figure, *names: str) -> None:
    """Explain some marks, such as `"zeroed"`, `"stored"`, `"padding"` and `"burn_in"`."""
    handles = {
        "zeroed": Line2D([], [], label="zeroed state", **ZEROED),
        "stored": Line2D([], [], label="stored state", **STORED),
        "detached": Line2D([], [], label="detach", **dict(DETACHED, markersize=12)),
        "gradient": Line2D([], [], label="gradient", **GRADIENT),
        "padding": Patch(label="padding", **PADDING),
        "burn_in": Patch(label="burn-in", **BURN_IN),
        "blank": Patch(label="blank step", **BLANK),
    }
    chosen = [handles[name] for name in names]
    figure.legend(handles=chosen, loc="outside lower center", ncols=5, frameon=False, fontsize=9)


def tensors(named: dict[str, Tensor], wrong: Tensor | None = None) -> Figure:
    """Draw small tensors side by side. Cells of the last are outlined where `wrong` is true.

    A vector is drawn as one column. Of more than two axes, the first `[T, B]` slice is drawn.
    """
    tables = {name: _table(tensor) for name, tensor in named.items()}
    widths = [table.shape[1] + 0.5 for table in tables.values()]
    height = max(len(table) for table in tables.values())
    size = (sum(max(0.5 * width, 1.4) for width in widths), 0.5 * height + 0.6)
    figure, axes = subplots(1, len(tables), size, squeeze=False, width_ratios=widths)
    for ax, (name, table) in zip(axes[0], tables.items()):
        for y, row in enumerate(table.tolist()):
            for x, value in enumerate(row):
                cell(ax, x, y, facecolor="#DDDDDD" if value else "white", **_EDGE)
                text = f"{value:.3g}"
                ax.text(x, y, text, ha="center", va="center", size=min(10, 45 / len(text)))
        frame(ax, table.shape[1], height, f"{name}\n{list(named[name].shape)}")
    if wrong is not None:
        for y, x in _table(wrong).nonzero().tolist():
            cell(axes[0, -1], x, y, fc="#F5B895", ec="#D55E00", linewidth=2, gid="wrong")
    return figure


def _table(tensor: Tensor) -> Tensor:
    tensor = torch.atleast_1d(tensor.detach())
    return tensor.reshape(len(tensor), -1, tensor.shape[2:].numel())[:24, :12, 0].double()
