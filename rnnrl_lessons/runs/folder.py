"""The folder that keeps a run.

It holds `settings.json`, `episodes.csv`, `diagnostics.csv`, `evaluations.csv` and `checkpoint.pt`,
which alone is enough to restore those. `best.pt` is the best agent so far. A large replay lies
beside the checkpoint: see `blocks.py`.
"""

import csv
import json
import time
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import IO, Any, Self

from filelock import Timeout

from rnnrl_lessons.runs import checkpoints
from rnnrl_lessons.runs.blocks import Blocks
from rnnrl_lessons.runs.plan import Plan
from rnnrl_lessons.runs.run import Run
from rnnrl_lessons.runs.saving import BEST, CHECKPOINT, header, read_checkpoint, write_file
from rnnrl_lessons.support.files import (
    as_text,
    full_path,
    lock,
    quoted,
    unused_name,
    write_atomically,
)

_SECONDS_BETWEEN_CHECKPOINTS = 120
LOGS = {
    "history": "episodes.csv",
    "diagnostics": "diagnostics.csv",
    "evaluations": "evaluations.csv",
}


def resume_command(path: str | Path, plan: Plan) -> str:
    return f"rnnrl train --resume {quoted(path)}{plan.flags()}"


class Folder(ExitStack):
    """Writes one run's files, and holds a lock so that no second process does."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._files: dict[str, IO[str]] = {}
        self._written = dict.fromkeys(LOGS, 0)
        self._board: Any = None
        self._plan, self._blocks = Plan(), Blocks(path)
        self._best: float | None = None
        self._saved_at = time.monotonic()
        try:
            self.enter_context(lock(path, timeout=0))
        except Timeout:
            raise ValueError(
                f"Another process is training {path}. Wait for it, or stop it."
            ) from None
        for name in (CHECKPOINT, BEST, "settings.json"):
            for left_by_a_kill in path.glob(f"{name}.*.partial"):
                left_by_a_kill.unlink()

    @classmethod
    def create(cls, out: str | Path, run: Run) -> Self:
        path = full_path(out)
        if run.plan.tensorboard:
            _board_writer()
        leftovers = {path / ".lock", *path.glob(f"{CHECKPOINT}*.partial")}  # of a failed start
        if path.is_file() or set(path.glob("*")) - leftovers:
            raise FileExistsError(
                f"{out} already exists, and a run never overwrites anything. Choose a new folder, "
                f"or continue a run there with `{resume_command(out, run.plan)}`."
            )
        path.mkdir(parents=True, exist_ok=True)
        return cls(path)

    @classmethod
    def open(cls, out: str | Path) -> Self:
        path = full_path(out)
        if not (path / CHECKPOINT).is_file():
            raise FileNotFoundError(f"There is no {CHECKPOINT} in {out}. Give the folder of a run.")
        return cls(path)

    def begin(self, run: Run) -> None:
        """Make every file agree with `run`. Rows from after its checkpoint go."""
        self._plan = run.plan
        self._best = self.best_score()  # it may be newer than the checkpoint
        if not (self.path / CHECKPOINT).exists():
            self.save(run)
        with self._writing():
            self._open_logs(run)
        self.log(run)

    def best_score(self) -> float | None:
        """What `best.pt` earned, if there is a sound one."""
        if (self.path / BEST).exists():
            try:
                return read_checkpoint(self.path / BEST)["return"]
            except (KeyError, ValueError):
                self.set_best_aside("is damaged, or was not written by this run")
        return None

    def set_best_aside(self, why: str) -> None:
        """Keep `best.pt` under another name, so that the best score starts again."""
        if (best := self.path / BEST).exists():
            with self._writing():
                kept = best.rename(unused_name(best))
            warnings.warn(f"{best} {why}. It is now {kept.name}.", stacklevel=2)

    def _open_logs(self, run: Run) -> None:
        text = json.dumps({**header(run.plan), **checkpoints.describe(run.agent)}, indent=2)
        write_atomically(self.path / "settings.json", lambda file: file.write(f"{text}\n".encode()))
        for log, name in LOGS.items():
            (self.path / name).unlink(missing_ok=True)  # it may be a link to a file elsewhere
            self._files[log] = (self.path / name).open("x", newline="", encoding="utf-8")
            self.callback(_close_quietly, self._files[log])
            csv.writer(self._files[log]).writerow(getattr(run, log))
        if run.plan.tensorboard:  # purge_step=0 hides older events, and all are written again
            if (board := self.path / "tensorboard").is_symlink():
                board.unlink()
            self._board = _board_writer()(board, purge_step=0)
            self.callback(self._board.close)

    def log(self, run: Run) -> None:
        """Append the rows that are new."""
        for log, file in self._files.items():
            table, done = getattr(run, log), self._written[log]
            rows = list(zip(*(column[done:] for column in table.values())))
            if done and not rows:
                continue
            self._written[log] += len(rows)
            with self._writing():
                csv.writer(file).writerows([as_text(cell) for cell in row] for row in rows)
                file.flush()
            if self._board:
                self._add_to_board(log, list(table)[1:], rows)

    def _add_to_board(self, log: str, names: list[str], rows: list[tuple]) -> None:
        """TensorBoard keeps one value for each step, so episodes that end together are averaged."""
        values: dict[tuple[str, int], list[float]] = {}
        for step, *cells in rows:
            for name, value in [cells] if log == "diagnostics" else zip(names, cells):
                values.setdefault((name, step), []).append(value)
        for (name, step), together in values.items():
            self._board.add_scalar(f"{log}/{name}", fmean(together), step)

    def keep_up(self, run: Run, save_now: bool) -> None:
        """Append to the logs, and write a checkpoint if asked to, or if the last one is old."""
        self.log(run)
        if save_now or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
            self.save(run)
            self._saved_at = time.monotonic()

    def save(self, run: Run) -> None:
        """Steps that wait to be learned from are not kept, so they are not counted or logged."""
        step, logs = run.step - run.agent.pending, {}
        for log in LOGS:
            table = getattr(run, log)
            kept = bisect_right(table["step"], step)
            logs[log] = {name: column[:kept] for name, column in table.items()}
        agent = checkpoints.capture(run.agent)
        data = {**header(run.plan), "step": step, "logs": logs, "agent": agent}
        with self._writing(), self._blocks.written(getattr(run.agent, "replay", None), agent):
            write_file(self.path / CHECKPOINT, data)

    @contextmanager
    def saving_if_interrupted(self, run: Run) -> Iterator[None]:
        """Ctrl-C writes a checkpoint, and says how to go on from it."""
        try:
            yield
        except KeyboardInterrupt as error:
            self.save(run)
            error.add_note(f"Continue with `{resume_command(self.path, run.plan)}`.")
            raise

    def keep_if_best(self, run: Run, score: float) -> None:
        """Save the agent that has just earned `score`, unless an earlier one earned more."""
        if self._best is None or score >= self._best:
            self._best, agent = score, checkpoints.capture(run.agent, to_train=False)
            data = {**header(run.plan), "step": run.step, "return": score, "agent": agent}
            with self._writing():
                write_file(self.path / BEST, data)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Add the remedy to a failed write."""
        try:
            yield
        except OSError as error:
            remedy = "start again"
            if (self.path / CHECKPOINT).exists():
                remedy = f"continue with `{resume_command(self.path, self._plan)}`"
            raise OSError(
                f"Cannot write into {self.path}: {error}. If the disk is full, make room, then "
                f"{remedy}."
            ) from error


def _close_quietly(file: IO[str]) -> None:
    with suppress(OSError):  # every row was flushed, or the failure has been raised already
        file.close()


def _board_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise ValueError("TensorBoard logs need `pip install tensorboard`.") from error
    return SummaryWriter
