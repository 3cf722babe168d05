"""Run a study's arms and seeds in parallel, and store each run as it ends."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from joblib import Parallel, delayed, parallel_config

from rnnrl_lessons.envs.making import portable
from rnnrl_lessons.runs.progress import make_bar
from rnnrl_lessons.studies import store
from rnnrl_lessons.studies.arms import Arm, Row, Study, run_once
from rnnrl_lessons.studies.reports import failures, stale
from rnnrl_lessons.studies.tuning import TUNING_SEED, best_rate, trials
from rnnrl_lessons.support.files import full_path
from rnnrl_lessons.support.settings import whole_number

_SECONDS_TO_CONNECT = 5

_Task = tuple[Arm, int, float]  # and the seed, and the learning rate
_Workers = Callable[[Iterable[_Task]], Iterable[Row]]  # gives each row when it is ready


def run(
    study: Study,
    out: str | Path,
    seeds: int = 10,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> None:
    """Do the runs that `out` does not hold yet, and try again those that failed.

    First each arm tries its learning rates on the tuning seeds. Unless all of those fail, it is
    then run with the best on seeds 0, 1 and so on. The arms take turns, so a machine's changing
    load affects all alike. There is a warning if `out` holds runs of other training code, and if
    any run has failed in the end. Code is known only by its name: if yours has changed, give a new
    folder.

    Args:
        jobs: Local processes. By default, one for each core.
        scheduler: The address of a Dask scheduler, to use its workers. They need this package
            and the environment's, but no shared disk: each result comes back to this process.
        progress: Show a progress bar. By default, only in a terminal or a notebook.
    """
    if whole_number("seeds", seeds, 1) > TUNING_SEED:
        raise ValueError(f"seeds must be at most {TUNING_SEED}: that seed is kept for tuning.")
    if jobs is not None and scheduler is not None:
        raise ValueError("Give jobs or a scheduler, not both: a cluster uses all its workers.")
    jobs = -1 if jobs is None else whole_number("jobs", jobs, 1)
    out = full_path(out)
    for arm in study.arms:
        store.check_same_recipe(arm, out)
    if older := stale(study, out):
        warnings.warn(
            f"{len(older)} arm(s) in {out} hold runs of other training code, such as {older[0]}. "
            "They are kept. To repeat them, choose another folder.",
            stacklevel=2,
        )
    with _processes(jobs) if scheduler is None else _cluster(scheduler) as workers:
        _tune(study.arms, out, workers, progress)
        tasks = [task for arm in study.arms for task in _seeds_of(arm, int(seeds), out)]
        _run_all(sorted(tasks, key=lambda task: task[1]), "report", out, workers, progress)
    if failed := failures(study, out):
        warnings.warn(f"{len(failed)} run(s) failed. The first: {failed[0]}", stacklevel=2)


def _tune(arms: list[Arm], out: Path, workers: _Workers, progress: bool | None) -> None:
    """In rounds, since the best rate so far decides whether another is tried."""
    asked: set[tuple[str, int, float]] = set()
    # Once a reported seed has finished, its rate stands, and more tuning could change nothing.
    arms = [arm for arm in arms if all(row["error"] for row in store.read(arm, out))]
    while tasks := [(a, *t) for a in arms for t in trials(a, out) if (a.name, *t) not in asked]:
        asked |= {(arm.name, seed, rate) for arm, seed, rate in tasks}
        _run_all(tasks, "tune", out, workers, progress)


def _seeds_of(arm: Arm, count: int, out: str | Path) -> list[_Task]:
    tuned = store.read(arm, out, "tune")
    if tuned and all(row["error"] for row in tuned):
        return []
    seeds, rate = (
        {*range(count), *(row["seed"] for row in store.read(arm, out))},
        best_rate(arm, out),
    )
    return [(arm, seed, rate) for seed in seeds]


def _run_all(
    tasks: list[_Task], role: str, out: str | Path, workers: _Workers, progress: bool | None
) -> None:
    def is_due(task: _Task) -> bool:
        done = (store.key(row) for row in store.read(task[0], out, role) if not row["error"])
        return task[1:] not in done

    due, arms = list(filter(is_due, tasks)), {arm.name: arm for arm, _, _ in tasks}
    if not due:
        return
    store.prepare(out)
    label = "tuning" if role == "tune" else "seeds"
    with make_bar(progress, desc=label, total=len(tasks), initial=len(tasks) - len(due)) as bar:
        # Asked again at the last moment: another study may be running an arm that both share.
        for row in workers(filter(is_due, due)):
            store.add(arms[row["arm"]], out, {"role": role, **row})
            bar.update()


def _work(task: _Task) -> Callable[[], Row]:
    return portable(partial(run_once, *task), task[0].env)


def _end_with_parent() -> None:
    """Otherwise a worker trains on for nobody after the study has been killed."""
    parent = psutil.Process(os.getppid())

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _processes(jobs: int) -> Iterator[_Workers]:
    def rows(tasks: Iterable[_Task]) -> Iterable[Row]:
        pool = Parallel(jobs, return_as="generator_unordered", batch_size=1, pre_dispatch="n_jobs")
        return pool(delayed(_work(task))() for task in tasks)

    try:
        with parallel_config("loky", inner_max_num_threads=1, initializer=_end_with_parent):
            yield rows
    except BrokenExecutor as error:
        raise ChildProcessError(
            "A worker process died. The finished runs are stored. If memory ran out, lower "
            "--jobs; --jobs 1 shows any other cause."
        ) from error


@contextmanager
def _cluster(scheduler: str) -> Iterator[_Workers]:
    """Not through joblib, which would train here if the cluster had only one worker so far."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise ValueError("A scheduler needs Dask: run `pip install distributed`.") from error
    try:
        client = Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {scheduler!r}. Start one with `dask scheduler`, and "
            "give the address that it prints."
        ) from error

    def rows(tasks: Iterable[_Task]) -> Iterable[Row]:
        # As a partial, so that Dask does not look inside the arguments for work of its own.
        futures = [client.submit(_work(task), pure=False) for task in tasks]
        return (future.result() for future in as_completed(futures, loop=client.loop))

    try:
        with client:
            yield rows
    except KilledWorker as error:
        raise ChildProcessError(
            "A run killed its Dask workers. The finished runs are stored. See the workers' logs."
        ) from error
