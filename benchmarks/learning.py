"""Train every arm of the results page, and write the page's tables.

    python benchmarks/learning.py [PATTERN ...]

Runs that are stored already are skipped: delete their lines to repeat them.
"""

import argparse
import fnmatch
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed
from pages import with_tables

import rnnrl_lessons as rl
from rnnrl_lessons import studies
from rnnrl_lessons.studies import Arm, store
from rnnrl_lessons.studies.arms import run_once
from rnnrl_lessons.studies.learning import FOLDER

PAGE = Path(__file__).parents[1] / "book" / "results.md"


def minigrid_image() -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0"))


TASKS = {
    "cartpole": "rnnrl/CartPoleNoVel-v1",
    "pendulum": "rnnrl/PendulumNoVel-v1",
    "mountaincar": "rnnrl/MountainCarContinuousNoVel-v0",
    "tmaze": "rnnrl/TMaze-v0",
    "corridor": "rnnrl/Corridor-v0",
    "fullcartpole": "CartPole-v1",
    "fullpendulum": "Pendulum-v1",
    "repeatfirst": "popgym:popgym-RepeatFirstEasy-v0",
    "repeatprevious": "popgym:popgym-RepeatPreviousEasy-v0",
    "positiononly": "popgym:popgym-PositionOnlyCartPoleEasy-v0",
    "minigrid": minigrid_image,
}
VARIANTS: dict[str, dict] = {
    "": {},
    "none": {"memory": "none"},
    "general": {},
    "zeros": {"start_state": "zero", "burn_in": 0},
    "burnt": {"start_state": "zero"},
}
# Lower seeds had a part in choosing these arms' settings. An arm takes the first entry that its
# name begins with, so a control has the seeds of its arm, and an exception must stand above it.
FIRST_SEEDS = {
    "ppo-pendulum": 10,
    "ppo-tmaze-general": 10,
    "ppo-tmaze": 20,
    "drqn-cartpole": 10,
    "sac-cartpole": 10,
    "sac-corridor": 10,
    "sac-fullcartpole": 10,
}


@dataclass
class Table:
    """`arms` maps a name, `algorithm-task[-variant]`, to its number of steps."""

    arms: dict[str, int]
    runs: int = 5

    def seeds(self, arm: str) -> range:
        first = next((seed for name, seed in FIRST_SEEDS.items() if arm.startswith(name)), 0)
        return range(first, first + self.runs)


TABLES = {
    "ppo": Table(
        {
            "ppo-cartpole": 100_000,
            "ppo-pendulum": 100_000,
            "ppo-mountaincar": 300_000,
            "ppo-tmaze": 100_000,
            "ppo-tmaze-none": 100_000,
            "ppo-cartpole-general": 100_000,
            "ppo-tmaze-general": 100_000,
        }
    ),
    "off-policy": Table(
        {
            "drqn-tmaze": 40_000,
            "drqn-tmaze-none": 40_000,
            "drqn-cartpole": 80_000,
            "drqn-cartpole-none": 80_000,
            "sac-cartpole": 80_000,
            "sac-cartpole-none": 80_000,
            "sac-pendulum": 30_000,
            "sac-pendulum-none": 30_000,
            "td3-pendulum": 30_000,
            "td3-pendulum-none": 30_000,
        }
    ),
    "burn-in": Table(
        {
            "drqn-corridor": 20_000,
            "drqn-corridor-burnt": 20_000,
            "drqn-corridor-zeros": 20_000,
            "sac-corridor": 20_000,
            "sac-corridor-burnt": 20_000,
            "sac-corridor-zeros": 20_000,
        }
    ),
    "fully-observed": Table(
        {
            "drqn-fullcartpole": 60_000,
            "drqn-fullcartpole-none": 60_000,
            "sac-fullcartpole": 100_000,
            "sac-fullcartpole-none": 100_000,
            "sac-fullpendulum": 40_000,
            "sac-fullpendulum-none": 40_000,
            "td3-fullpendulum": 40_000,
            "td3-fullpendulum-none": 40_000,
        },
        runs=3,
    ),
    "other-tasks": Table(
        {
            "ppo-repeatprevious": 300_000,
            "ppo-positiononly": 100_000,
            "ppo-minigrid": 30_000,
        },
        runs=3,
    ),
    "single-runs": Table(
        {
            "ppo-repeatfirst": 200_000,
            "drqn-repeatfirst": 100_000,
            "drqn-repeatprevious": 100_000,
            "drqn-positiononly": 60_000,
            "drqn-minigrid": 20_000,
        },
        runs=1,
    ),
}


def greedy_curve(env: object, run: rl.runs.Run) -> dict[str, float]:
    """The greedy return, also without memory, and the training return in each tenth of the run."""
    edges = np.linspace(0, run.step, 11)
    counts, _ = np.histogram(run.history["step"], edges)
    totals, _ = np.histogram(run.history["step"], edges, weights=run.history["return"])
    curve = {f"tenth_{n + 1}": totals[n] / counts[n] for n in counts.nonzero()[0]}
    return {"return": rl.evaluate(run.agent, env, 100, run.plan.seed).mean(), **curve}


def make_arm(name: str, steps: int) -> Arm:
    algorithm, task, variant = f"{name}-".split("-")[:3]
    settings, env = dict(VARIANTS[variant]), TASKS[task]
    if str(env).startswith("rnnrl/") and variant != "general":
        settings = rl.tuned(algorithm, str(env), **settings)
    rates = (settings.pop("learning_rate", 3e-3),)
    measures = (partial(greedy_curve, env),)
    return Arm(name, algorithm, env, steps, settings, rates=rates, episodes=1, measures=measures)


ARMS = [
    (make_arm(name, steps), table.seeds(name))
    for table in TABLES.values()
    for name, steps in table.arms.items()
]


def markdown(table: Table) -> str:
    lines = ["| Agent and task | Mean | Returns | Seeds | Steps | CPU s |", "|---" * 6 + "|"]
    notes = {"none": ", no memory", "general": ", general defaults", "zeros": ", from zeros"}
    notes["burnt"] = ", from zeros with burn-in"
    for arm, steps in table.arms.items():
        algorithm, task, variant = f"{arm}-".split("-")[:3]
        name = re.sub(r".*/|.*popgym-|-v\d", "", str(TASKS[task]))
        name = "MiniGrid-Empty-5x5" if task == "minigrid" else name
        returns, seconds = (
            studies.scores(make_arm(arm, steps), m, FOLDER) for m in ("return", "cpu_seconds")
        )
        digits = 2 if max(map(abs, returns)) <= 2 else 1 if task == "mountaincar" else 0
        cells = [
            f"{algorithm.upper()}, {name}{notes.get(variant, '')}",
            f"{np.mean(returns):.{digits}f}",
            ", ".join(f"{value:.{digits}f}" for value in returns),
            "–".join(map(str, sorted({table.seeds(arm)[0], table.seeds(arm)[-1]}))),
            f"{steps // 1000}k",
            f"{max(seconds):.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def page_with_tables() -> str:
    return with_tables(PAGE, {name: markdown(table) for name, table in TABLES.items()})


def run_missing(arm: Arm, seeds: range) -> None:
    store.check_same_recipe(arm, FOLDER)
    done = {row["seed"] for row in store.read(arm, FOLDER) if not row["error"]}
    runs = (delayed(run_once)(arm, seed, arm.rates[0]) for seed in seeds if seed not in done)
    for row in Parallel(-1, return_as="generator")(runs):
        store.add(arm, FOLDER, {"role": "report", **row})
        print(arm.name, "seed", row["seed"], row["error"] or row["return"], flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'ppo-*'; default: all")
    for pattern in parser.parse_args().patterns:
        if not (chosen := [each for each in ARMS if fnmatch.fnmatch(each[0].name, pattern)]):
            parser.error(f"No arm matches {pattern!r}, such as {ARMS[0][0].name}.")
        for arm, seeds in chosen:
            run_missing(arm, seeds)
    PAGE.write_text(page_with_tables(), encoding="utf-8")


if __name__ == "__main__":
    main()
