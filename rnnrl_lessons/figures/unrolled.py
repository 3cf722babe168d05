"""An RNN unrolled through time: inputs below, the state passed to the right, outputs above."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from rnnrl_lessons.figures import grids
from rnnrl_lessons.figures.style import INK, subplots

Labels = Tensor | Sequence[str] | None
_TEXT: dict[str, Any] = {"ha": "center", "va": "center", "size": 10, "color": INK, "zorder": 4}


@dataclass
class Chain:
    """One column of a batch, on its way through an RNN.

    Args:
        starts: `[T]`, true on an episode's first step.
        inputs, states, outputs: `[T]`, numbers or words. Left out, they are symbols.
        mask: `[T]`, false on padding.
        stored, zeroed: Steps that begin a sequence, from a stored state or from zeros.
        detached: Steps whose state is carried in, but detached.
        burn_in: So many steps at the beginning run without a gradient.
        losses: Steps whose output is in the loss. Its gradient is drawn as far as it gets.
        names: Of the three rows, from the bottom up.
        episodes: `[T]`, each step's colour. By default it changes at each start.
    """

    starts: Tensor
    inputs: Labels = None
    states: Labels = None
    outputs: Labels = None
    mask: Tensor | None = None
    stored: Collection[int] = ()
    zeroed: Collection[int] = ()
    detached: Collection[int] = ()
    burn_in: int = 0
    losses: Collection[int] = ()
    title: str = ""
    names: tuple[str, str, str] = ("input", "state", "output")
    episodes: Tensor | None = None

    def gradient(self) -> tuple[Tensor, Tensor]:
        """Run a running sum as described, and ask autograd where the losses' gradient goes.

        Returns:
            Two of `[T]`, bool: it reaches the step's input; it goes on into the step before.
        """
        inputs, links = torch.ones(2, len(self.starts), requires_grad=True).unbind()
        state, loss = torch.ones(()), 0 * (inputs + links).sum()
        for t, start in enumerate(self.starts.bool()):
            state = state * links[t] if state.requires_grad else state
            if t in self.stored or t in self.zeroed:
                state = torch.tensor(float(t in self.stored))
            with torch.set_grad_enabled(t >= self.burn_in):
                state = torch.where(start, 0, state.detach() if t in self.detached else state)
                state = state + inputs[t]
            if t in self.losses and (self.mask is None or self.mask[t]):
                loss = loss + state
        by_input, by_link = torch.autograd.grad(loss, (inputs, links))
        return by_input != 0, by_link != 0


def through_time(*chains: Chain) -> Figure:
    """Draw each chain in a row of its own, above one legend."""
    if not chains or any(chain.starts.dim() != 1 for chain in chains):
        raise ValueError("Give one Chain or more, each with starts of shape [T]: one column.")
    width = max(len(chain.starts) for chain in chains)
    silent = all(isinstance(chain.outputs, list) and not any(chain.outputs) for chain in chains)
    height = sum(1.55 - 0.5 * silent + 0.3 * bool(chain.title) for chain in chains) + 0.35
    size = (min(max(0.8 * width + 1.2, 6), 7.6), height)
    figure, axes = subplots(len(chains), 1, size, squeeze=False)
    for ax, chain in zip(axes[:, 0], chains):
        grids.frame(ax, width, 3)
        ax.set_yticks([-1, 0, 1], chain.names, color="#666666")
        ax.set(aspect="auto", xlim=(-0.9, width - 0.55), ylim=(-1.3, 0.45 if silent else 1.35))
        ax.set_title(chain.title, size=10, loc="left", weight="bold")
        _draw_steps(ax, chain)
        _draw_links(ax, chain)
    used = {artist.get_gid() for ax in figure.axes for artist in ax.get_children()}
    marks = ("zeroed", "stored", "detached", "padding", "burn_in", "gradient")
    grids.legend(figure, *(name for name in marks if name in used))
    return figure


def _draw_steps(ax: Axes, chain: Chain) -> None:
    episodes = chain.starts.cumsum(0) - chain.starts[0].long()
    reached, _ = chain.gradient()
    for t, episode in enumerate((episodes if chain.episodes is None else chain.episodes).tolist()):
        look: dict[str, Any] = {"fc": grids.EPISODE_COLOURS[episode % 7], "ec": INK, "lw": 0.8}
        if chain.mask is not None and not chain.mask[t]:
            look = {**grids.PADDING, "gid": "padding"}
        ax.add_patch(Rectangle((t - 0.26, -0.3), 0.52, 0.6, **look))
        if t < chain.burn_in:
            ax.add_patch(Rectangle((t - 0.26, -0.3), 0.52, 0.6, gid="burn_in", **grids.BURN_IN))
        rows = zip((-1, 0, 1), "xhy", (chain.inputs, chain.states, chain.outputs))
        for y, symbol, labels in rows:
            label = f"${symbol}_{{{t}}}$" if labels is None else labels[t]
            text = ax.text(t, y, label if isinstance(label, str) else f"{label:.3g}", **_TEXT)
            if y == 1 and t in chain.losses and reached[t]:
                text.set_bbox({"boxstyle": "round,pad=0.2", "fc": "#FBE3D4", "ec": "none"})
                _arrow(ax, (t + 0.13, 0.76), (t + 0.13, 0.3), gradient=True)
            if y and text.get_text():
                _arrow(ax, *(((t, 0.3), (t, 0.78)) if y == 1 else ((t, -0.78), (t, -0.3))))
        if reached[t]:
            _arrow(ax, (t + 0.13, -0.3), (t + 0.13, -0.78), gradient=True)


def _draw_links(ax: Axes, chain: Chain) -> None:
    _, crossed = chain.gradient()
    for t, start in enumerate(chain.starts):
        fresh = "zeroed" if start or t in chain.zeroed else "stored" if t in chain.stored else ""
        _arrow(ax, (t - (0.56 if fresh else 0.74), 0), (t - 0.26, 0))
        if fresh:
            ax.plot(t - 0.58, 0, gid=fresh, **(grids.ZEROED if fresh == "zeroed" else grids.STORED))
        elif t in chain.detached or 0 < t == chain.burn_in:
            ax.plot(t - 0.57, 0, gid="detached", **grids.DETACHED)
        if crossed[t]:
            _arrow(ax, (t - 0.26, -0.18), (t - 0.74, -0.18), gradient=True)


def _arrow(ax: Axes, tail: tuple, head: tuple, gradient: bool = False) -> None:
    look: dict[str, Any] = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "mutation_scale": 9}
    look |= {"color": grids.GRADIENT["color"], "lw": 2} if gradient else {"color": INK, "lw": 0.8}
    ax.annotate("", head, tail, arrowprops=look, gid="gradient" if gradient else None)
