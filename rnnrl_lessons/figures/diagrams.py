"""Diagrams of a rollout, made by putting numbered steps through the library's own functions.

A cell's letter names its episode and its digit is its row in the rollout, so a step can be
followed from one diagram to the next. Every function takes `starts`: `[T, B]`, bool.
"""

from dataclasses import fields
from itertools import product
from string import ascii_letters
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from rnnrl_lessons import sequences
from rnnrl_lessons.buffers.rollout import Rollout, RolloutBatch, shuffled, to_sequences
from rnnrl_lessons.figures import grids
from rnnrl_lessons.figures.grids import GAP, PAD
from rnnrl_lessons.figures.style import INK, subplots
from rnnrl_lessons.unrolling import fused_rows, unroll

_CELL = 0.36  # inches
_MOST_STEPS = 400


class _Steps:
    """Draws any arrangement of a rollout's steps, given their numbers in the flattened rollout."""

    def __init__(self, starts: Tensor) -> None:
        if starts.dim() != 2 or starts.numel() > _MOST_STEPS:
            raise ValueError(
                f"starts must be [T, B] with at most {_MOST_STEPS} steps to be drawn, got "
                f"{list(starts.shape)}. Pass a corner of it, such as starts[:12, :4]."
            )
        self.T, self.B = starts.shape
        self.numbers = sequences.unflatten(torch.arange(starts.numel()), self.B)
        self.pieces = sequences.cut(self.numbers, starts)
        self.episodes = torch.cat([torch.full_like(p, n) for n, p in enumerate(self.pieces)])
        self.starts = sequences.flatten(starts)

    def draw(
        self,
        ax: Axes,
        index: Tensor,
        begins: Tensor | None = None,
        **options: Any,
    ) -> None:
        """Draw `index` `[L, N]`: steps, `PAD` or `GAP`. Sequences begin on top, or at `begins`."""
        mask = index >= 0
        begins = torch.arange(len(index))[:, None] == 0 if begins is None else begins
        episodes = self.episodes[index.clamp(min=0)].where(mask, index)
        labels = [
            [f"{ascii_letters[e % 52]}{n % self.T}".swapcase() * (e >= 0) for e, n in zip(*row)]
            for row in zip(episodes.tolist(), index.tolist())
        ]
        zeroed = self.starts[index.clamp(min=0)] & mask
        marks = {"zeroed": zeroed, "stored": begins & mask & ~zeroed}
        grids.grid(ax, episodes, labels, **{**marks, **options})

    def draw_rollout(self, ax: Axes, title: str = "rollout", **options: Any) -> None:
        self.draw(ax, self.numbers, title=title, **options)
        ax.set(xticks=range(self.B), yticks=range(self.T), xlabel="environment", ylabel="time")


def rollout(starts: Tensor) -> Figure:
    """The rollout: one column for each environment."""
    steps = _Steps(starts)
    figure, (ax,) = _panels([steps.B], steps.T)
    steps.draw_rollout(ax)
    grids.legend(figure, "zeroed", "stored")
    return figure


def acting_and_learning(starts: Tensor) -> Figure:
    """The same steps as `T` calls of one row, and as one call of `T` rows."""
    steps = _Steps(starts)
    figure, (acting, learning) = _panels([steps.B + 2] * 2, 2 * steps.T - 1)
    spaced = torch.full((2 * steps.T - 1, steps.B), GAP)
    spaced[::2] = steps.numbers
    title = f"acting: {steps.T} calls\neach [1, {steps.B}, F]"
    steps.draw(acting, spaced, title=title)
    for t, b in (~starts[1:]).nonzero().tolist():
        acting.annotate("", (b, 2 * t + 1.5), (b, 2 * t + 0.5), arrowprops={"arrowstyle": "->"})
    steps.draw(learning, steps.numbers)
    grids.frame(learning, steps.B, len(spaced), f"learning: one call\n[{steps.T}, {steps.B}, F]")
    grids.legend(figure, "zeroed", "stored")
    return figure


def cut_and_pad(starts: Tensor) -> Figure:
    """The rollout, beside its pieces padded to one length."""
    steps = _Steps(starts)
    index, _ = sequences.pad(steps.pieces, PAD)
    figure, (before, after) = _panels([steps.B, index.shape[1]], steps.T)
    steps.draw_rollout(before)
    steps.draw(after, index)
    grids.frame(after, index.shape[1], steps.T, f"cut at starts: {_wasted(index)}")
    grids.legend(figure, "zeroed", "stored", "padding")
    return figure


def minibatch_stages(starts: Tensor, length: int, minibatches: int = 2) -> dict[str, Figure]:
    """By caption, each stage from the rollout to our PPO's minibatches, for `show_frames`."""
    steps, gap = _Steps(starts), torch.full((min(length, len(starts)), 1), GAP)
    batch = _numbered(steps, starts, length)
    stages = {
        "The rollout.": torch.full_like(gap, GAP),
        f"Cut every {length} steps.": torch.full_like(gap, GAP),
        "Each sequence gets a column, and its stored state.": _index(batch),
    }
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for epoch in ("Shuffle, and deal into minibatches.", "The next epoch deals them anew."):
            dealt = [part for each in shuffled(batch, minibatches) for part in (_index(each), gap)]
            stages[epoch] = torch.cat(dealt[:-1], dim=1)
    figures, width = {}, max(index.shape[1] for index in stages.values())
    for stage, (caption, index) in enumerate(stages.items()):
        figures[caption], (before, after) = _panels([steps.B, width], steps.T)
        cuts = torch.arange(steps.T)[:, None] % (length if stage else steps.T) == 0
        steps.draw_rollout(before, begins=cuts)
        before.hlines(cuts.nonzero()[1:, 0] - 0.5, -0.6, steps.B - 0.4, INK, linewidth=3)
        steps.draw(after, index)
        grids.frame(after, width, steps.T, ("", "", "sequences", "minibatches")[min(stage, 3)])
        grids.legend(figures[caption], "zeroed", "stored")
    return figures


def loop_steps(inputs: Tensor, starts: Tensor) -> dict[str, Figure]:
    """By caption, each move of the masked loop on a running sum of `inputs` `[T, B]`, from 5."""
    steps, figures = _Steps(starts), {}
    running_sum: Any = lambda x, state: (state + x, state + x)  # noqa: E731
    first = torch.full((1, steps.B, 1), 5).to(inputs)
    sums = unroll(running_sum, inputs[..., None], first, starts, "loop")[0][..., 0]
    for t, move in product(range(steps.T), ("clear where an episode starts.", "add the input.")):
        move = move if starts[t].any() or move == "add the input." else "nothing to clear."
        figure, axes = _panels([steps.B] * 3, steps.T)
        figures[f"Step {t}: {move}"], rows = figure, torch.arange(steps.T)[:, None]
        done = rows < t + (move == "add the input.")
        for ax, title, values, shown in zip(
            axes,
            ("input", "state going in", "state coming out"),
            (inputs, sums - inputs, sums),
            (rows >= 0, rows <= t, done),
        ):
            labels = [[f"{value:g}" for value in row] for row in values.tolist()]
            episodes = steps.episodes[steps.numbers].where(shown, GAP)
            grids.grid(ax, episodes, labels, zeroed=starts & shown & (ax is axes[1]), title=title)
        now = axes[2 if done[t] else 1]
        now.add_patch(Rectangle((-0.5, t - 0.5), steps.B, 1, fill=False, ec=INK, lw=3, zorder=3))
        axes[0].set(yticks=range(steps.T), ylabel="time")
        grids.legend(figure, "zeroed")
    return figures


def _numbered(steps: _Steps, starts: Tensor, length: int) -> RolloutBatch:
    numbered: dict[str, Any] = {field.name: steps.numbers for field in fields(Rollout)}
    numbered.update(starts=starts, states={}, acted=torch.ones_like(starts))
    return to_sequences(Rollout(**numbered), steps.numbers, length)


def _index(batch: RolloutBatch) -> Tensor:
    return batch.inputs.where(batch.mask, PAD)


def blank_steps(starts: Tensor) -> Figure:
    """The rollout, beside what the fused unroll gives to the RNN."""
    steps, row = _Steps(starts), fused_rows(starts)
    index = torch.full((int(row.max()) + 1, steps.B), PAD).scatter(0, row, steps.numbers)
    figure, (before, after) = _panels([steps.B + 2] * 2, len(index))
    steps.draw_rollout(before)
    before.set(ylim=(len(index) - 0.4, -0.7), xticks=[], xlabel="")
    steps.draw(after, index, zeroed=starts[:1], title="with blank steps")
    for t, b in starts[1:].nonzero().tolist():
        grids.cell(after, b, int(row[t + 1, b]) - 1, gid="blank", **grids.BLANK)
    grids.legend(figure, "zeroed", "stored", "blank", "padding")
    return figure


def rotated_minibatches(starts: Tensor, size: int, rotation: int) -> Figure:
    """Every stage from the rollout to sb3-contrib's minibatches of `size` steps."""
    steps, total = _Steps(starts), starts.numel()
    batches = sequences.rotated_minibatches(starts, size, rotation)
    gap = torch.tensor([GAP])
    columns = [c for index, mask in batches for c in (*index.where(mask, PAD).T, gap)]
    padded, _ = sequences.pad(columns[:-1], GAP)
    figure, axes = _rows(max(total, padded.shape[1]), [steps.T, 1, 1, len(padded)])
    steps.draw_rollout(axes[0], "1. the rollout")
    axes[0].set(xticks=[], xlabel="")
    flat = torch.arange(total)[:, None]
    title = "2. flattened, one environment after another"
    steps.draw(axes[1], flat, begins=flat % steps.T == 0, sideways=True, title=title)
    order = torch.cat([sequences.unpad(*batch) for batch in batches])[:, None]
    begins = (order % steps.T == 0) | (flat % size == 0)
    title = f"3. rotated by {rotation % total}, sliced every {size}"
    steps.draw(axes[2], order, begins=begins, sideways=True, title=title)
    axes[2].vlines(flat[size::size, 0] - 0.5, -0.7, 0.6, color=INK, linewidth=3, linestyle="-")
    steps.draw(axes[3], padded, title=f"4. each slice cut and padded: {_wasted(padded)}")
    grids.legend(figure, "zeroed", "stored", "padding")
    return figure


def _panels(widths: list[int], height: int) -> tuple[Figure, list[Axes]]:
    """Axes side by side, for grids that are so many cells wide."""
    inches = max(_CELL * sum(widths) + 1.5, 5.6), _CELL * height + 1.2
    figure, _ = subplots(1, len(widths), inches, width_ratios=widths)
    return figure, figure.axes


def _rows(width: int, heights: list[int]) -> tuple[Figure, list[Axes]]:
    """Axes one above another, placed by hand so that their cells are all of one size."""
    title, foot = 0.45, 0.4  # inches
    inches = [_CELL * (height + 0.3) for height in heights]
    total = sum(inches) + title * len(heights) + foot
    figure = Figure(figsize=(max(_CELL * width + 0.4, 5.6), total))
    top = total
    for height in inches:
        top -= title + height
        figure.add_axes((0, top / total, 1, height / total))
    return figure, figure.axes


def _wasted(index: Tensor) -> str:
    return f"{(index == PAD).sum() / (index != GAP).sum():.0%} padding"
