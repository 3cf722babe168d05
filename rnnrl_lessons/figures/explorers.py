"""Figures with sliders. They need a running kernel: without one, use `show_frames`."""

from collections.abc import Callable

import torch
from matplotlib.figure import Figure
from torch import Tensor

from rnnrl_lessons.figures import diagrams
from rnnrl_lessons.figures.style import to_png

# A reopened notebook has lost its widgets. This shows a hint in place of JupyterLab's error.
_HINT = """<p class="sliders-hint">To move the sliders, run all cells.</p><style>
.jp-OutputArea:has(.widget-hbox) .sliders-hint,
.jp-OutputArea:has(.sliders-hint) .jp-OutputArea-output.jupyter-widgets:not(:has(*))
{ display: none; }</style>"""


def explore(draw: Callable[..., Figure], alt: str, **controls: tuple | list) -> None:
    """Show `draw(**values)`, and draw it again whenever a control moves.

    Args:
        controls: For each argument of `draw`, a slider `(lowest, first, highest)` over whole
            numbers, or a list of choices.
    """
    import ipywidgets  # type: ignore[import-untyped]
    from IPython.display import HTML, DisplayHandle, display

    look = {"style": {"description_width": "9em"}, "continuous_update": False}
    widgets = {}
    for name, given in controls.items():
        label = name.replace("_", " ")
        if isinstance(given, tuple):
            low, first, high = given
            widgets[name] = ipywidgets.IntSlider(first, low, high, description=label, **look)
        else:
            widgets[name] = ipywidgets.Dropdown(
                options=given, description=label, style=look["style"]
            )
    picture = DisplayHandle()  # an ordinary output, so that a saved notebook keeps it

    def redraw(show: Callable) -> None:
        png = to_png(draw(**{name: each.value for name, each in widgets.items()}))
        show({"image/png": png}, metadata={"image/png": {"alt": alt}}, raw=True)

    for each in widgets.values():
        each.observe(lambda change: redraw(picture.update), "value")
    display(ipywidgets.HBox(list(widgets.values()), layout={"flex_flow": "row wrap"}))
    display(HTML(_HINT))
    redraw(picture.display)


def sequence_explorer() -> None:
    """Sliders for every stage from a rollout to its padded minibatches."""
    explore(
        _draw_stages,
        "A rollout that is flattened, rotated, sliced and padded, with the share of padding.",
        envs=(1, 2, 3),
        steps=(2, 6, 6),
        shortest_episode=(1, 2, 6),
        longest_episode=(1, 5, 6),
        minibatch_size=(2, 6, 18),
        rotation=(0, 3, 17),
    )


def random_starts(T: int, B: int, shortest: int, longest: int, seed: int = 0) -> Tensor:
    """`starts` `[T, B]` for episodes of random lengths, cut out of the middle of a run."""
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(shortest, longest + 1, (B, T + longest), generator=generator)
    firsts = lengths.cumsum(1) - torch.randint(1, longest + 1, (B, 1), generator=generator)
    return (torch.arange(T)[:, None, None] == firsts).any(-1)


def _draw_stages(
    envs: int,
    steps: int,
    shortest_episode: int,
    longest_episode: int,
    minibatch_size: int,
    rotation: int,
) -> Figure:
    starts = random_starts(steps, envs, *sorted([shortest_episode, longest_episode]))
    return diagrams.rotated_minibatches(starts, minibatch_size, rotation)
