"""What a study is made of, and how one run of it is trained and scored."""

import re
import shutil
import subprocess
import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from time import thread_time
from typing import Any

import joblib
import numpy as np

from rnnrl_lessons.agents import Agent, agent_class
from rnnrl_lessons.envs.making import EnvSource
from rnnrl_lessons.evaluation import score_of_run
from rnnrl_lessons.runs import Run
from rnnrl_lessons.runs.checkpoints import is_plain
from rnnrl_lessons.support.seeding import seeded
from rnnrl_lessons.support.settings import whole_number
from rnnrl_lessons.training import train

Row = dict[str, Any]
REVISION = 2
"""Raise this by hand when the same settings would learn something else. It is stored with each run.
`tests/test_revision.py` fails when an agent's loss or gradient has changed."""
LONGEST_CELL = 500  # characters
_LAST_EPISODES = 32

# torch has one random generator for a process, and a Dask worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Arm:
    """One agent, task and choice of settings, to be run on many seeds.

    Attributes:
        name: Also the name of its file. Studies that hold the same arm share its runs.
        settings: Over the general defaults.
        rates: The learning rates to try on the tuning seeds. The best is used on the others.
        episodes: Played to score the final weights.
        both_ways: Score by the better of greedy and sampled play. Without memory the best policy
            may be random, so `memory="none"` always is.
        measures: Functions from the finished run to more numbers, by name.
        tuning_seeds: How many seeds try each rate.
        widenings: While the best rate is the lowest or the highest, try the next one beyond it,
            up to this many times.
        goal: The run ends before `steps` if its last 32 episodes average this, and so do 32 test
            episodes with its newest weights.
    """

    name: str
    algorithm: str | type[Agent]
    env: EnvSource
    steps: int
    settings: dict[str, Any] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    rates: tuple[float, ...] = (3e-3, 1e-2)
    episodes: int = 20
    both_ways: bool = False
    measures: tuple[Callable[[Run], dict[str, float]], ...] = ()
    tuning_seeds: int = 1
    widenings: int = 0
    goal: float | None = None

    def __post_init__(self) -> None:
        if not self.name or re.search(r"[/\\\x00-\x1f]", self.name):
            raise ValueError(
                f"An arm's name is also its file's, so it cannot be {self.name!r}. Leave out "
                "slashes and line breaks. A panel's labels may hold any text."
            )
        if "learning_rate" in self.settings:
            raise ValueError("An arm's learning rate is set by rates=, as in rates=(0.001,).")
        whole_number("tuning_seeds", self.tuning_seeds, 1)
        if whole_number("widenings", self.widenings, 0) and min(self.rates) <= 0:
            raise ValueError(f"To be widened, rates must all be above 0. Got {self.rates}.")

    @property
    def grid(self) -> list[float]:
        """`rates` in order, with those that widening may add on either side."""
        rates = sorted(set(self.rates))
        for _ in range(self.widenings if len(rates) > 1 else 0):
            lower, higher = rates[0] ** 2 / rates[1], rates[-1] ** 2 / rates[-2]
            rates = [float(f"{lower:.3g}"), *rates, float(f"{higher:.3g}")]
        return rates

    def but(self, name: str, **settings: Any) -> "Arm":
        """This arm under a new name, with some settings changed."""
        return replace(self, name=name, settings=self.settings | settings)

    def recipe(self, rate: float) -> Row:
        """All that decides a run but its seed, as plain values. Code is known here only by name."""
        cls = agent_class(self.algorithm)
        settings = cls.settings_class.of(self.settings | {"learning_rate": rate})
        plan: Row = {
            "agent": cls,
            "env": self.env,
            "env_kwargs": self.env_kwargs,
            "steps": self.steps,
            "episodes": self.episodes,
        }
        plan |= {} if self.goal is None else {"goal": self.goal}
        return {
            name: _as_cell(value)
            for name, value in (plan | vars(settings)).items()
            if name != "quirks"
        }


@dataclass(frozen=True)
class Contrast:
    """Two arms of a panel to compare, by label. A gap below `margin` would not matter."""

    first: str
    second: str
    measure: str
    margin: float


@dataclass(frozen=True)
class Panel:
    """One plot and one table: some `measures` of some `arms`, each under its label."""

    title: str
    measures: tuple[str, ...]
    arms: dict[str, Arm]
    contrasts: tuple[Contrast, ...] = ()


@dataclass(frozen=True)
class Study:
    """A question, and the panels that answer it, by name."""

    question: str
    panels: dict[str, Panel]

    @property
    def arms(self) -> list[Arm]:
        arms: dict[str, Arm] = {}
        for arm in (arm for panel in self.panels.values() for arm in panel.arms.values()):
            first = arms.setdefault(arm.name, arm)
            if first is not arm and _as_cell(vars(first)) != _as_cell(vars(arm)):
                raise ValueError(f"Two different arms are named {arm.name!r}. Rename one.")
        return list(arms.values())

    def scaled(self, scale: float) -> "Study":
        """The same study with `scale` times the steps, warm-up and test episodes."""

        def shrink(arm: Arm) -> Arm:
            steps, episodes = (max(1, round(n * scale)) for n in (arm.steps, arm.episodes))
            if "warmup" in arm.settings:
                arm = arm.but(arm.name, warmup=round(arm.settings["warmup"] * scale))
            return replace(arm, steps=steps, episodes=episodes)

        panels = {
            name: replace(panel, arms={label: shrink(arm) for label, arm in panel.arms.items()})
            for name, panel in self.panels.items()
        }
        return Study(self.question, panels)


def run_once(arm: Arm, seed: int, rate: float) -> Row:
    """Train and score one run. It touches no file, and a failure is a row like any other."""
    try:
        with _ONE_AT_A_TIME:
            found = {
                name: float(f"{value:.5g}") for name, value in _measure(arm, seed, rate).items()
            }
        error = ""
    except Exception as failure:
        found, error = {}, " ".join(f"{type(failure).__name__}: {failure}".split())
    versions = {name: version(name) for name in ("rnnrl-lessons", "torch", "gymnasium")}
    made_by = {**arm.recipe(rate), **versions, "commit": _commit(), "revision": REVISION}
    return {"arm": arm.name, "seed": seed, "error": error, **found, **made_by}


@cache
def _commit() -> str:
    """Of this library, if it runs from a git checkout."""
    root = Path(__file__).parents[2]
    if not ((root / ".git").exists() and shutil.which("git")):
        return ""
    found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True)
    return found.stdout.strip()


def _measure(arm: Arm, seed: int, rate: float) -> dict[str, float]:
    began: list[float] = []
    tested = -1  # the number of updates at the last test

    def watch(run: Run) -> bool:
        nonlocal tested
        if not began:
            run.agent.optimizer.zero_grad()  # a process's first optimiser imports for seconds
            began.append(thread_time())
        if arm.goal is None or run.agent.updates == tested or not _arrived(run, arm.goal):
            return False
        # An update since those episodes may have undone what they show. The test leaves alone
        # the seed of the final score, and a ready-made vector that is in mid-training.
        tested, test = run.agent.updates, replace(arm, env=deepcopy(arm.env))
        return _score(test, run, _LAST_EPISODES, seed + 1) >= arm.goal

    options: Row = {"env_kwargs": arm.env_kwargs, "progress": False, "callback": watch}
    run = train(
        arm.algorithm, arm.env, arm.steps, seed, **options, **arm.settings, learning_rate=rate
    )
    spent = thread_time() - began[0]
    score = _score(arm, run, arm.episodes, seed)
    found = {"return": score, "cpu_seconds": spent, **_while_training(run)}
    with seeded(seed, run.agent.device):
        return found | {name: x for measure in arm.measures for name, x in measure(run).items()}


def _score(arm: Arm, run: Run, episodes: int, seed: int) -> float:
    ways = (True, False) if arm.both_ways or run.agent.settings.memory == "none" else (True,)
    return max(score_of_run(run, arm.env, arm.env_kwargs, episodes, seed, way) for way in ways)


def _arrived(run: Run, goal: float) -> bool:
    last = run.history["return"][-_LAST_EPISODES:]
    return len(last) == _LAST_EPISODES and sum(last) >= goal * _LAST_EPISODES


def _while_training(run: Run) -> dict[str, float]:
    """The finished episodes' mean return, weighted by length. A quicker learner's is higher."""
    returns, lengths = run.history["return"], run.history["length"]
    if not returns:
        return {}
    return {"training_return": float(np.average(returns, weights=lengths))}


def _as_cell(value: Any) -> Any:
    if isinstance(value, np.ndarray) or (is_plain(value) and len(str(value)) > LONGEST_CELL):
        return f"data {joblib.hash(value)}"  # its text would be cut short
    if isinstance(value, partial):
        return f"{_as_cell(value.func)} {_as_cell(value.args)} {_as_cell(value.keywords)}"
    if callable(value):
        name = getattr(value, "__qualname__", type(value).__name__)
        return name if isinstance(value, type) else f"{value.__module__}:{name}"
    if isinstance(value, dict):
        return str({name: _as_cell(value[name]) for name in sorted(value)})
    return str(tuple(map(_as_cell, value))) if isinstance(value, tuple) else value
