"""Choose each arm's learning rate, on seeds that are not reported."""

import math
from pathlib import Path
from statistics import fmean

from rnnrl_lessons.studies import store
from rnnrl_lessons.studies.arms import Arm, Row

TUNING_SEED = 100  # the first


def trials(arm: Arm, folder: str | Path) -> list[tuple[int, float]]:
    """The seeds and rates that tuning asks for, given the runs so far."""
    if len(arm.rates) == 1:
        return []
    rates, seeds = {*arm.rates}, range(TUNING_SEED, TUNING_SEED + arm.tuning_seeds)
    done = {store.key(row) for row in store.read(arm, folder, "tune")}
    scores, grid = _scores(arm, folder), arm.grid
    while all((seed, rate) in done for seed in seeds for rate in rates):
        at = grid.index(max(sorted(rates), key=scores.__getitem__))
        beyond = {*grid[max(at - 1, 0) : at + 2]} - rates
        if not beyond:
            break
        rates |= beyond
    return [(seed, rate) for seed in seeds for rate in sorted(rates)]


def best_rate(arm: Arm, folder: str | Path) -> float:
    """The rate with the best mean score on the tuning seeds.

    Once a reported seed has finished, its rate stands, so that an arm never mixes two.
    """
    if finished := [row for row in store.read(arm, folder) if not row["error"]]:
        return finished[0]["learning_rate"]
    scores = _scores(arm, folder)
    return max(scores, key=scores.__getitem__, default=arm.rates[0])


def at_edge(arm: Arm, folder: str | Path) -> bool:
    """Is the rate in use the lowest or the highest that was tried, even after widening?"""
    tried = _scores(arm, folder)
    return bool(arm.widenings and tried) and best_rate(arm, folder) in (min(tried), max(tried))


def _scores(arm: Arm, folder: str | Path) -> dict[float, float]:
    rows = store.read(arm, folder, "tune")
    return {
        rate: fmean(_score(arm, row) for row in rows if row["learning_rate"] == rate)
        for rate in sorted({row["learning_rate"] for row in rows})
    }


def _score(arm: Arm, row: Row) -> float:
    """The final return, plus something for getting there soon."""
    if row["error"]:
        return -math.inf
    training = row.get("training_return")
    return row["return"] + (row["return"] if training is None else training)
