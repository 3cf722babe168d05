"""Run the long-memory arms with the study runner, and write their tables on the results page.

    python benchmarks/long_memory.py [PATTERN ...]

Runs that are stored in `results/long_memory` are skipped. Settings were tuned on seeds 100 to 109.
"""

import argparse
import fnmatch
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pages import table, with_tables
from torch import nn

import rnnrl_lessons as rl
from rnnrl_lessons import studies
from rnnrl_lessons.runs import Run
from rnnrl_lessons.studies import Arm, Panel, Study

FOLDER = Path(__file__).parent / "results" / "long_memory"
PAGE = Path(__file__).parents[1] / "book" / "results.md"


def best_stretch(run: Run) -> dict[str, float]:
    """The best mean training return among ten stretches of the run."""
    stretches = np.array_split(run.history["return"], 10)
    best = max(each.mean() for each in stretches if len(each))
    return {"best_training_return": best, "steps_taken": run.step}


def in_the_full_maze(run: Run) -> dict[str, float]:
    """In place of the score in the training task, where a fresh maze is a short one."""
    returns = rl.evaluate(run.agent, MAZE.env, 50, run.plan.seed, env_kwargs=run.plan.env_kwargs)
    return {"return": returns.mean()}


def arm(name: str, env: str, steps: int, settings: dict, goal: Any = None, **kwargs: int) -> Arm:
    settings = dict(settings)
    rates = (settings.pop("learning_rate", 3e-3),)
    made = Arm(name, "ppo", env, steps, settings, kwargs, rates, 50, measures=(best_stretch,))
    return replace(made, goal=goal)


def growing(length: int, steps: int) -> Arm:
    settings = WALKING | {"rollout_length": 256, "epochs": 4, "time_scale": 3000}
    made = arm(f"growing{length}", "growing_maze:GrowingMaze-v0", steps, settings, length=length)
    return replace(made, episodes=1, measures=(best_stretch, in_the_full_maze))


# Standardising would turn the zeros of the corridor into small inputs that drown the junction's.
WALKING = rl.long_memory(500, normalize_observations=False, hidden_size=32, head_sizes=(32,))
WALKING |= {"time_scale": 2000, "gamma": 0.95, "gae_lambda": 0.9, "epochs": 3}
WALKING |= {"learning_rate": 5e-3, "memory_learning_rate": 3e-3}
WALKING |= {"barrier_weight": 1e-5, "adam_epsilon": 1e-12}

CORRIDOR = arm("corridor", "rnnrl/Corridor-v0", 1_000_000, rl.long_memory(1000), 0.95, length=1000)
MAZE = arm("tmaze500", "rnnrl/TMaze-v0", 3_000_000, WALKING, 0.95, length=500)
SHORTER = replace(CORRIDOR, steps=400_000)
MEDIUM, HARD = (
    arm(name, f"popgym:popgym-{name}-v0", steps, rl.long_memory(gap, "lru"))
    for name, steps, gap in [
        ("RepeatPreviousMedium", 500_000, 32),
        ("RepeatPreviousHard", 10**6, 64),
    ]
)
ARMS = {  # by label, the arm and its number of seeds
    "Corridor 1,000": (CORRIDOR, 20),
    "… with the default time scale": (SHORTER.but("corridor-33", time_scale=33), 2),
    "… with torch's initial weights": (SHORTER.but("corridor-torch", memory=nn.LSTM), 2),
    "T-maze 500": (MAZE, 5),
    "… with a curriculum": (growing(500, 400_000), 15),
    "T-maze 1,500, with a curriculum": (growing(1500, 700_000), 5),
    "RepeatPreviousMedium, LRU": (MEDIUM, 3),
    "… with an LSTM of as much state": (MEDIUM.but("RepeatPreviousMedium-lstm", memory="lstm"), 1),
    "RepeatPreviousHard, LRU": (HARD, 3),
}


def mean(each: Arm, measure: str = "return", digits: int = 2, unit: int = 1) -> str:
    return f"{np.mean(studies.scores(each, measure, FOLDER)) / unit:z.{digits}f}"


def cells(each: Arm) -> list[str]:
    seeds = ", ".join(f"{value:z.2f}" for value in studies.scores(each, "return", FOLDER))
    steps, seconds = mean(each, "steps_taken", 0, 1000), mean(each, "cpu_seconds", 0)
    return [f"{steps}k", seconds, seeds, mean(each), mean(each, "best_training_return")]


def page_with_tables() -> str:
    header = "Task|Steps|CPU s|Greedy, from seed 0|Mean|While training"
    rows = [[label, *cells(each)] for label, (each, _) in ARMS.items()]
    return with_tables(PAGE, {"long-memory": table(header, rows)})


def run(pattern: str, jobs: int | None) -> None:
    for each, seeds in ARMS.values():
        if fnmatch.fnmatchcase(each.name, pattern):
            panel = Panel(each.name, ("return",), {each.name: each})
            studies.run(Study(each.name, {"only": panel}), FOLDER, seeds, jobs=jobs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="of arms' names; default: all")
    parser.add_argument("--jobs", type=int, help="processes; default: one for each core")
    options = parser.parse_args()
    for pattern in options.patterns:
        run(pattern, options.jobs)
    PAGE.write_text(page_with_tables(), encoding="utf-8")
