"""The off-policy buffer: a ring of rows, with one column for each environment.

An episode of `n` steps takes `n + 1` rows. The last holds its final observation and no action.
So a step's next observation is always the row below, at a time limit too, and is stored once.

Rows are numbered from the beginning of the run. Row `r` lives at `r % rows`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnrl_lessons.buffers.batch import Batch, Step
from rnnrl_lessons.support.sizes import require_ram

_STORED = ("observations", "actions", "rewards", "terminated", "acted", "ages", "episode_rows")


@dataclass
class ReplayBatch(Batch):
    """`B` windows. Each has three stretches of rows: burn-in, learning and bootstrap.

    `inputs`, `starts`, `actions`, `rewards`, `terminated` and `acted` cover the `T` learning
    rows and the `n` bootstrap rows after them. `mask` covers the learning rows alone. `states`
    go into the first burn-in row.
    """

    rewards: Tensor
    terminated: Tensor
    acted: Tensor
    """False on a row that holds only an episode's last observation so far, and on padding."""
    burn_inputs: Tensor
    """`[burn-in, B, F]`."""
    burn_starts: Tensor
    """`[burn-in, B]`."""


@dataclass
class Windows:
    """Where `B` windows lie. Each field is `[B]`."""

    column: np.ndarray
    first: np.ndarray
    """The first learning row."""
    length: np.ndarray
    """How many learning rows count. The rest is padding."""


class Replay:
    """Keeps the latest steps of several environments, and samples sequences from them.

    Args:
        capacity: Rows in all columns together.
        observation, action: An example of one packed observation and of one action.
        state_sizes: The memories whose states are to be stored, and their sizes.
        state_every: Store states only on every k-th row. Windows then begin on those rows.

    Attributes:
        head: `[n_envs]`, the newest row of each column.
        ages: `[rows, n_envs]`, how many steps of its episode came before each row.
    """

    def __init__(
        self,
        capacity: int,
        n_envs: int,
        observation: np.ndarray,
        action: np.ndarray,
        state_sizes: dict[str, int],
        state_every: int = 1,
    ) -> None:
        self.rows = rows = capacity // n_envs // state_every * state_every
        self.state_every = state_every
        step_bytes = observation.nbytes + action.nbytes + 14  # reward, flags, age, episode
        needed = rows * n_envs * (step_bytes + 4 * sum(state_sizes.values()) / state_every)
        remedy = "buffer_size, or store fewer states with state_every or start_state='zero'"
        require_ram({("the replay buffer", remedy): needed})
        self.observations = np.zeros((rows, n_envs, *observation.shape), observation.dtype)
        self.actions = np.zeros((rows, n_envs, *action.shape), action.dtype)
        self.rewards = np.zeros((rows, n_envs), np.float32)
        self.terminated = np.zeros((rows, n_envs), bool)
        self.acted = np.zeros((rows, n_envs), bool)
        self.ages = np.zeros((rows, n_envs), np.int32)
        self.states = {
            name: np.zeros((rows // state_every, n_envs, size), np.float32)
            for name, size in state_sizes.items()
        }
        self.head = np.full(n_envs, -1)
        # A second ring lists where episodes start. Numbers `lost` to `begun - 1` are still whole.
        self.episode_rows = np.zeros((rows // 2 + 2, n_envs), np.int64)
        self.begun, self.lost = np.zeros(n_envs, np.int64), np.zeros(n_envs, np.int64)
        self._columns = np.arange(n_envs)

    def add(self, step: Step) -> None:
        """Store one step of every environment that acted."""
        # A slice is quicker than a mask, and nearly always will do.
        real: Any = slice(None) if step.acted.all() else step.acted
        columns, starts = self._columns[real], step.starts[real]
        # The head holds the last next observation. A new episode leaves it there, as final.
        row = self.head[real] + starts
        here, below = (row % self.rows, columns), ((row + 1) % self.rows, columns)
        self.head = self.head.copy()
        self.head[real] = row + 1
        self.observations[here] = step.observations[real]
        self.observations[below] = step.next_observations[real]
        self.actions[here], self.rewards[here] = step.actions[real], step.rewards[real]
        self.terminated[here] = step.terminated[real]
        self.acted[here], self.acted[below] = True, False
        self.ages[here] = age = np.where(starts, 0, self.ages[here])
        self.ages[below] = age + 1
        kept = row % self.state_every == 0
        slots = here[0][kept] // self.state_every, columns[kept]
        for name, states in self.states.items():
            states[slots] = step.states[name].cpu().numpy()[slots[1]]
        if starts.any():
            new = columns[starts]
            self.episode_rows[self.begun[new] % len(self.episode_rows), new] = row[starts]
            self.begun[new] += 1
        oldest_start = self.episode_rows[self.lost % len(self.episode_rows), self._columns]
        self.lost += (self.lost < self.begun) & (oldest_start < self.oldest)

    def state_dict(self) -> dict[str, Tensor]:
        """All that it holds. An unwritten row is all zeros, and is left out."""
        used = int(self.head.max()) + 1
        arrays = self._arrays().items()
        return {name: torch.from_numpy(x[:used] if x.ndim > 1 else x) for name, x in arrays}

    def load_state_dict(self, stored: dict[str, Tensor]) -> None:
        for name, array in self._arrays().items():
            array[: len(stored[name])] = stored[name].numpy()

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in (*_STORED, "head", "begun", "lost")}
        return arrays | {f"states/{name}": states for name, states in self.states.items()}

    @property
    def oldest(self) -> np.ndarray:
        """`[n_envs]`: the oldest row that a network can still be given.

        Once the ring has wrapped, the very oldest row serves only as the last action and reward
        of the row after it.
        """
        return np.where(self.head < self.rows, 0, self.head - self.rows + 2)

    def draw_windows(self, count: int, length: int, burn_in: int = 0) -> Windows:
        """Choose `count` windows of `length` rows, so that every step is equally likely.

        A window may hang over either end of a column, where it is cut short. If it could not,
        a step at the end would lie in one window and a step in the middle in `length` of them.
        Once the ring has wrapped, the oldest `burn_in` rows are left for burn-in.
        """
        k = self.state_every  # burn-in must begin on a row that has a state: a multiple of k
        wrapped = self.head >= self.rows
        lowest_learned = np.where(wrapped, _round_up(self.oldest, k) + burn_in, 0)
        overhanging = lowest_learned - length + 1  # a window from here holds only that row
        earliest_begin = _round_up(overhanging - burn_in, k) + burn_in
        windows_in_column = np.maximum(_round_up(self.head - earliest_begin, k) // k, 0)

        column, number = _draw(windows_in_column, count)
        begin = earliest_begin[column] + k * number
        first = np.maximum(begin, lowest_learned[column])
        end = np.minimum(begin + length, self.head[column])
        return Windows(column, first, end - first)

    def draw_episodes(self, count: int) -> Windows:
        """Choose `count` episodes, finished or not, among those whose start is still here."""
        if (self.begun == self.lost).all():
            raise ValueError(
                f"No episode fits in the buffer's {self.rows} rows for each environment. "
                "Raise buffer_size, or give sequence_length a number."
            )
        column, offset = _draw(self.begun - self.lost, count)
        number, slots = self.lost[column] + offset, len(self.episode_rows)
        first = self.episode_rows[number % slots, column]
        following = self.episode_rows[(number + 1) % slots, column]
        final = np.where(number + 1 < self.begun[column], following - 1, self.head[column])
        return Windows(column, first, final - first)

    def read(
        self,
        windows: Windows,
        make_inputs: Callable[..., np.ndarray],
        burn_in: int | str = 0,
        bootstrap: int = 1,
        device: Any = "cpu",
    ) -> ReplayBatch:
        """Gather windows into a batch.

        Args:
            make_inputs: From observations, last actions, last rewards and starts, to inputs.
            burn_in: Rows to read before the learning rows, or `"episode"` for enough to reach
                every window's episode start. If a start has been overwritten, the oldest row
                that is left stands in for it, from a zero state.
            bootstrap: Rows to read after them.
        """
        column, first = windows.column, windows.first
        oldest, head = self.oldest[column], self.head[column]
        if isinstance(burn_in, str):
            burn_in = int(np.minimum(self.ages[first % self.rows, column], first - oldest).max())
        T = int(windows.length.max())
        row = first + np.arange(-burn_in, T + bootstrap)[:, None]  # [burn-in + T + bootstrap, B]
        burn, rest = slice(burn_in), slice(burn_in, None)
        here, above = (r % self.rows * len(self.head) + column for r in (row, row - 1))

        def take(ring: np.ndarray, index: np.ndarray) -> np.ndarray:
            return ring.reshape(-1, *ring.shape[2:]).take(index, axis=0)

        real = (oldest <= row) & (row <= head)  # the other rows are padding
        starts = (take(self.ages, here) == 0) & real
        last_actions, last_rewards = take(self.actions, above), take(self.rewards, above)
        inputs = make_inputs(take(self.observations, here), last_actions, last_rewards, starts)
        inputs[~real] = 0
        starts[1:] |= row[1:] == oldest  # whatever the padding did to the state, drop it
        acted = take(self.acted, here[rest]) & real[rest]
        slots = row[0] % self.rows // self.state_every, column
        arrays = {
            "burn_inputs": inputs[burn],
            "burn_starts": starts[burn],
            "inputs": inputs[rest],
            "starts": starts[rest],
            "actions": take(self.actions, here[rest]),
            "rewards": take(self.rewards, here[rest]),
            "terminated": take(self.terminated, here[rest]) & acted,
            "acted": acted,
            "mask": acted[:T] & (np.arange(T)[:, None] < windows.length),
        }
        return ReplayBatch(
            states={k: torch.as_tensor(v[slots], device=device) for k, v in self.states.items()},
            **{name: torch.as_tensor(array, device=device) for name, array in arrays.items()},
        )


def _round_up(numbers: np.ndarray, k: int) -> np.ndarray:
    return -(-numbers // k) * k


def _draw(sizes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw uniformly from columns of `sizes` items: each draw's column, and its place there."""
    ends = sizes.cumsum()
    picks = torch.randint(int(ends[-1]), (count,)).numpy()
    column = ends.searchsorted(picks, side="right")
    return column, picks - (ends - sizes)[column]
