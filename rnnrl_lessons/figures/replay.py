"""Curves and films from the buffer and the collector of `drqn.py` and `sac.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw


def history(buffer: Any) -> dict[str, list[float]]:
    """For `learning_curves`: the step at which each episode in a buffer ended, and its return."""
    if buffer.written > buffer.capacity:
        raise ValueError("The ring has lost its first episodes. Raise BUFFER_ROWS to plot them.")
    rewards, acted = (buffer.rings[name][: buffer.written].numpy() for name in ("rewards", "acted"))
    totals = np.zeros(rewards.shape[1])
    episodes: dict[str, list[float]] = {"step": [], "return": []}
    for row, final in enumerate(~acted):
        episodes["step"] += [row * len(totals)] * final.sum()
        episodes["return"] += totals[final].tolist()
        totals = np.where(final, 0, totals + rewards[row])
    return episodes


def greedy_film(
    collector: Any, draw: Callable[[ImageDraw.ImageDraw, list[float]], None], steps: int, every: int
) -> list[tuple[np.ndarray, str]]:
    """For `side_by_side`: the first environment's first episode, for at most `steps` steps.

    Args:
        collector: A new one.
        draw: Draws an observation with a pen, on a picture 240 wide and 140 high.
        every: So many steps pass between two pictures.
    """

    def picture() -> np.ndarray:
        page = Image.new("RGB", (240, 140), "white")
        draw(ImageDraw.Draw(page), collector.observations[0].tolist())
        return np.array(page)

    frames, step = [], 0
    while step < steps and collector.acted[0]:
        if step % every == 0:
            frames.append((picture(), ""))
        collector.step(noise=0)
        step += 1
    return [*frames, (picture(), f"return {collector.totals[0]:.0f} in {step} steps")]
