"""A large replay lies beside its checkpoint in blocks, and only those that change are written.

A block is the observations and states of some neighbouring rows of the ring. Each writing of it
has a new stamp in its name, so the blocks of the last checkpoint stay whole until the next is.
"""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rnnrl_lessons.buffers.replay import Replay
from rnnrl_lessons.support.files import write_atomically

BLOCK_BYTES = 2**25  # a replay of no more than one block stays inside the checkpoint


class Blocks:
    """Writes the blocks of one run. The first time, it writes all that hold anything."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stamps: dict[int, int] = {}  # by each block's first row
        self._heads: Any = 0

    @contextmanager
    def written(self, replay: Replay | None, captured: dict[str, Any]) -> Iterator[None]:
        """Move the bulk of a `captured` agent's replay into blocks. Write the checkpoint inside."""
        if replay is None or (size := _block_rows(replay)) >= replay.rows:
            yield
            return
        stamps, heads = dict(self._stamps), replay.head.copy()  # -1 in a column that is empty
        since = np.maximum(self._heads, heads - replay.rows).clip(min=0)
        touched = np.concatenate([np.arange(old, new + 1) for old, new in zip(since, heads)])
        for first in np.unique(touched % replay.rows // size * size).tolist():
            stamps[first] = int.from_bytes(os.urandom(4))
            write = partial(np.savez, **_block(replay, first, size))
            write_atomically(_file(self.folder, first, stamps[first]), write)
        for name, nothing in _block(replay, 0, 0).items():
            captured["replay"][name] = torch.from_numpy(nothing)
        captured["blocks"] = {"rows": size, "stamps": stamps}
        yield
        self._stamps, self._heads = stamps, heads
        needed = {_file(self.folder, *each) for each in stamps.items()}
        for file in set(self.folder.glob(f"replay-*-{'[0-9a-f]' * 8}.npz*")) - needed:
            file.unlink()


def read_blocks(folder: Path, listed: dict[str, Any], replay: Replay) -> None:
    """Fill `replay` from the blocks that a checkpoint has `listed`."""
    for first, stamp in listed["stamps"].items():
        try:
            with np.load(file := _file(folder, first, stamp)) as stored:
                for name, rows in _block(replay, first, listed["rows"]).items():
                    rows[:] = stored[name]
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{file} is missing or damaged, and holds a part of the run's replay. Restore it "
                "from a copy, or start a new run from this one with init= or --init."
            ) from error


def _block(replay: Replay, first: int, size: int) -> dict[str, Any]:
    """Views of `size` rows from `first`, by their names in `Replay.state_dict`."""
    kept = slice(first // replay.state_every, (first + size) // replay.state_every)
    states = {f"states/{name}": ring[kept] for name, ring in replay.states.items()}
    return {"observations": replay.observations[first : first + size], **states}


def _block_rows(replay: Replay) -> int:
    k = replay.state_every
    return k * max(1, BLOCK_BYTES // sum(rows.nbytes for rows in _block(replay, 0, k).values()))


def _file(folder: Path, first: int, stamp: int) -> Path:
    return folder / f"replay-{first:d}-{stamp:08x}.npz"
