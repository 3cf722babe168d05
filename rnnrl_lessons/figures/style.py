"""The look that all figures share, and how one gets into a notebook."""

import base64
import copy
import io
from pathlib import Path
from typing import Any

from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

# Okabe and Ito's colours, which colour-blind readers can tell apart. No figure relies on colour
# alone: lines also differ in their dashes, and episodes in their letters.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
INK = "#222222"
_DPI = 120


def subplots(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 3.2), **options: Any
) -> tuple[Figure, Any]:
    """Like `plt.subplots`, in the book's style. `size` is in inches.

    The figure is unknown to pyplot, so it appears only when it is given to `show`.
    """
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for ax in figure.axes:
        ax.set_prop_cycle(cycler(color=COLOURS) + cycler(linestyle=DASHES))
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_axisbelow(True)
        ax.grid(color="#E6E6E6")
    return figure, axes


def to_png(figure: Figure) -> bytes:
    """A small PNG. Its background is white, not clear, so that it reads on a dark page."""
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="png", dpi=_DPI, facecolor="white")
    picture = Image.open(full).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(small, "png", optimize=True)
    return small.getvalue()


def save(figure: Figure, path: str | Path, font_scale: float = 1.0) -> None:
    """Write a figure as SVG, PDF or PNG, by the file's ending. For slides, try `font_scale=1.4`."""
    if not font_scale > 0:
        raise ValueError(f"font_scale must be above 0, got {font_scale!r}.")
    figure = copy.deepcopy(figure)
    figure.draw_without_rendering()  # this makes the labels of the ticks
    for text in set(figure.findobj(Text)):
        text.set_fontsize(font_scale * text.get_fontproperties().get_size_in_points())
    figure.savefig(Path(path).expanduser(), dpi=2 * _DPI, facecolor="white", bbox_inches="tight")


def show(figure: Figure, alt: str) -> None:
    """Display a figure in a notebook. `alt` says what it shows, for those who cannot see it."""
    show_png(to_png(figure), alt)


def show_png(png: bytes, alt: str) -> None:
    """Display a picture, which may be animated."""
    from IPython.display import display

    if not alt.strip():
        raise ValueError("alt must say what the figure shows, but it is empty.")
    data = {"image/png": base64.b64encode(png).decode(), "text/plain": "<figure>"}
    display(data, metadata={"image/png": {"alt": alt}}, raw=True)
