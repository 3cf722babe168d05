"""Pictures of a real replay buffer, and of the windows read from it."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rnnrl_lessons.agents import DRQN
from rnnrl_lessons.buffers.replay import Replay, Windows
from rnnrl_lessons.collecting import Collector
from rnnrl_lessons.figures.explorers import explore
from rnnrl_lessons.figures.grids import GAP, PAD, grid, legend
from rnnrl_lessons.figures.style import INK, subplots


def ring(replay: Replay) -> Figure:
    """Draw every row of a small buffer where it lies in memory, with the write heads."""
    count = len(replay.head)
    _refuse_large(replay.rows, count)
    slots = np.arange(replay.rows)[:, None]
    rows = replay.head - (replay.head - slots) % replay.rows  # what each slot holds now
    episodes, labels = _cells(replay, rows, np.arange(count))
    figure, ax = subplots(size=(0.42 * replay.rows + 1, 0.42 * count + 0.9))
    grid(ax, episodes, labels, sideways=True)
    for column, head in enumerate(replay.head % replay.rows):
        ax.plot([head + 0.5] * 2, [column - 0.5, column + 0.5], "-", c=INK, lw=4, gid="head")
    ax.set_xticks(range(replay.rows))
    ax.set_yticks(range(count), [f"env {column}" for column in range(count)])
    ax.set_xlabel("place in the ring\n′ a final row    thick bar: the write head", size=9)
    return figure


def windows(
    replay: Replay,
    column: int,
    first: int,
    length: int,
    n_step: int,
    ways: dict,
    span: range | None = None,
) -> Figure:
    """Draw one window as the buffer reads it, once for each way to find its first state.

    Args:
        first: The number of the window's first learning row.
        ways: By label, a pair `(start_state, burn_in)`.
        span: Also draw these rows of the buffer. They must include all of the window.
    """
    _refuse_large(length + n_step, len(ways))
    where = Windows(np.array([column]), np.array([first]), np.array([length]))
    read = partial(replay.read, where, lambda observations, *_: observations, bootstrap=n_step)
    batches = [read(burn_in=burn_in) for _, burn_in in ways.values()]
    longest = max(len(batch.burn_starts) for batch in batches)
    whole, stop = span is not None, first + length + n_step
    span = span or range(first - longest, stop)
    rows = np.array(span)[:, None].repeat(len(ways) + whole, axis=1)
    episodes, labels = _cells(replay, rows, np.full(rows.shape[1], column))
    zeroed, stored, burning = torch.zeros(3, *rows.shape, dtype=torch.bool)
    at, end = first - span[0], stop - span[0]
    for b, (batch, (start_state, burn_in)) in enumerate(zip(batches, ways.values())):
        begin = at - len(batch.burn_starts)
        zeroed[begin:end, b] = torch.cat([batch.burn_starts, batch.starts])[:, 0]
        stored[begin, b] = start_state == "stored" and burn_in != "episode" and not zeroed[begin, b]
        zeroed[begin, b] = not stored[begin, b]
        burning[begin:at, b] = True
        episodes[:begin, b] = episodes[end:, b] = GAP
    stored &= episodes >= 0  # padding has no state
    figure, ax = subplots(size=(max(0.4 * len(span) + 1.4, 5.6), 0.4 * rows.shape[1] + 1))
    grid(ax, episodes, labels, zeroed=zeroed, stored=stored, burn_in=burning, sideways=True)
    ax.set_yticks(
        range(rows.shape[1]), [*ways, "the buffer"] if whole else list(ways), parse_math=False
    )
    _brackets(ax, at, longest, length, n_step)
    legend(figure, "zeroed", "stored", "burn_in", "padding")
    return figure


def moving_window() -> dict[str, Figure]:
    """For `show_frames`: a window at each place in a small buffer, read in five ways."""
    replay, span = _toy_replay(), range(-2, 17)
    return {
        f"The window begins at row {first}.": windows(replay, 0, first, 3, 1, _five_ways(2), span)
        for first in range(12)
    }


def replay_explorer() -> None:
    """Sliders for a window and its burn-in, read in five ways."""
    replay = _toy_replay()

    def draw(first_row: int, window: int, burn_in: int, n_step: int) -> Figure:
        return windows(replay, 0, first_row, window, n_step, _five_ways(burn_in))

    explore(
        draw,
        "One window, read in five ways: from zeros or a stored state, with or without burn-in, "
        "and from the start of its episode.",
        first_row=(0, 11, 13),
        window=(1, 3, 8),
        burn_in=(0, 2, 6),
        n_step=(1, 1, 3),
    )


def _five_ways(burn_in: int) -> dict[str, tuple]:
    return {
        "zeros": ("zero", 0),
        "zeros, burn-in": ("zero", burn_in),
        "stored": ("stored", 0),
        "stored, burn-in": ("stored", burn_in),
        "from the start": ("zero", "episode"),
    }


def _toy_replay() -> Replay:
    env = gym.make("rnnrl/Corridor-v0")
    with torch.random.fork_rng([]):
        agent = DRQN(env.observation_space, env.action_space, n_envs=1, buffer_size=64)
        collector = Collector(agent, "rnnrl/Corridor-v0", env_kwargs={"length": 5})
        for _ in range(13):
            agent.replay.add(collector.step())
    return agent.replay


def _cells(replay: Replay, rows: np.ndarray, columns: np.ndarray) -> tuple[torch.Tensor, list]:
    """The episode and the label of `rows` `[T, B]`. Episodes are lettered as they began."""
    kept = [
        (row - replay.ages[row % replay.rows, column], column)
        for column, head in enumerate(replay.head)
        for row in range(max(head - replay.rows + 1, 0), head + 1)
    ]
    numbers = {start: number for number, start in enumerate(sorted(set(kept)))}
    episodes = torch.full(rows.shape, PAD)
    labels: Any = np.full(rows.shape, "", object)
    for (t, b), row in np.ndenumerate(rows):
        place, head = (row % replay.rows, columns[b]), replay.head[columns[b]]
        if max(head - replay.rows + 1, 0) <= row <= head:
            episodes[t, b] = number = numbers[row - replay.ages[place], columns[b]]
            mark = "" if replay.acted[place] else "′"
            labels[t, b] = f"{chr(ord('A') + number % 26)}{row}{mark}"
    return episodes, labels.tolist()


def _brackets(ax: Axes, at: int, burn_in: int, length: int, n_step: int) -> None:
    """The outer labels lean outwards, so that none overprints another."""
    first, stop = at - 0.5, at + length - 0.5
    spare = max(0, 2.2 - length) / 2  # cells that the middle label needs beyond its own
    for name, begin, end, x, side in (
        ("burn-in", first - burn_in, first, first - spare - 0.1, "right"),
        ("learning", first, stop, (first + stop) / 2, "center"),
        ("bootstrap", stop, stop + n_step, stop + spare + 0.1, "left"),
    ):
        if end > begin:
            ax.plot([begin + 0.1, end - 0.1], [-0.7] * 2, "-", c=INK, lw=1, clip_on=False)
            ax.text(x, -0.8, name, ha=side, va="bottom", size=9, in_layout=False)
    ax.set_title(" ", pad=10)


def _refuse_large(length: int, count: int) -> None:
    if length > 64 or count > 16:
        raise ValueError(f"{length} by {count} cells are too many to draw. Keep within 64 by 16.")
