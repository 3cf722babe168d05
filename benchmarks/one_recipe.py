"""Run `rl.recipe()` on POPGym and on small tasks, and write its tables on the results page.

    python benchmarks/one_recipe.py [PART ...]

The parts are popgym, clock, keys, doubts, others and small. Runs that are in `results/recipe` are
skipped, so delete its files when the recipe changes.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import memory_studies
import numpy as np
from joblib import Parallel, delayed
from pages import table, with_tables

import rnnrl_lessons as rl
from rnnrl_lessons import studies
from rnnrl_lessons.envs.tasks import Echo
from rnnrl_lessons.runs import Run
from rnnrl_lessons.studies import store

FOLDER = Path(__file__).parent / "results" / "recipe"
PAGE = Path(__file__).parents[1] / "book" / "results.md"
SUMMARY = Path(__file__).parents[1] / "notebooks" / "results" / "popgym.csv"  # chapter 14 plots it
TIE = 0.02  # scores this close count as equal
EPOCH = 65_536  # steps, as in POPGym's baselines
SOLVED = 0.995
LEVELS = ("Easy", "Medium", "Hard")
PUBLISHED = {  # for each level: the paper's GRU, and the best of its 13 models
    "Autoencode": ((-0.283, -0.283), (-0.425, -0.420), (-0.456, -0.448)),
    "CountRecall": ((0.177, 0.509), (-0.528, -0.519), (-0.475, -0.470)),
    "HigherLower": ((0.529, 0.529), (0.511, 0.513), (0.506, 0.509)),
    "MultiarmedBandit": ((0.619, 0.631), (0.538, 0.598), (0.516, 0.574)),
    "NoisyPositionOnlyCartPole": ((0.995, 0.995), (0.642, 0.659), (0.390, 0.404)),
    "PositionOnlyCartPole": ((1, 1), (1, 1), (1, 1)),
    "RepeatFirst": ((1, 1), (1, 1), (0.940, 0.969)),
    "RepeatPrevious": ((1, 1), (-0.315, 0.789), (-0.428, 0.191)),
}
TASKS = {f"{name}{x}": pair for name, pairs in PUBLISHED.items() for x, pair in zip(LEVELS, pairs)}
OTHERS = ("Battleship", "Concentration", "MineSweeper", "VelocityOnlyCartpole")
OTHERS += ("PositionOnlyPendulum", "NoisyPositionOnlyPendulum")
SMALL = {
    "CartPoleNoVel": ("rnnrl/CartPoleNoVel-v1", {}),
    "PendulumNoVel": ("rnnrl/PendulumNoVel-v1", {}),
    "Echo of 24": (Echo, {"length": 24}),
    "Corridor of 300": ("rnnrl/Corridor-v0", {"length": 300}),
}
WITHOUT = ("", "memory", "time_scale", "hidden_size", "critic", "head_sizes activation")
WITHOUT += ("n_envs rollout_length", "epochs minibatches", "learning_rate", "gamma gae_lambda")
WITHOUT += ("normalize_advantages", "entropy_weight")
TUNING = ("RepeatFirstMedium", "RepeatPreviousMedium", "MultiarmedBanditMedium")
STREAM, COUNTS = "RepeatPreviousHard", "CountRecallEasy"


@dataclass(frozen=True)
class Job:
    task: str
    variant: str
    """`clock` for the control, or else the keys that are left out of the recipe."""
    seed: int
    steps: int

    @property
    def arm(self) -> str:
        return "-".join([*self.task.split(), *self.variant.split(), str(self.steps)])


PARTS = {
    "popgym": [Job(task, "", seed, 15 * EPOCH) for seed in range(3) for task in TASKS],
    "clock": [Job(task, "clock", 0, 3 * EPOCH) for task in TASKS],
    "keys": [Job(task, keys, 100, 4 * EPOCH) for keys in WITHOUT for task in TUNING],
    "doubts": [
        *(
            Job(STREAM, keys, seed, 2 * EPOCH)
            for keys in ("", "hidden_size")
            for seed in (10, 11, 12)
        ),
        *(Job(COUNTS, keys, 10, 15 * EPOCH) for keys in ("time_scale", "head_sizes activation")),
    ],
    "others": [Job(f"{name}{x}", "", 0, 5 * EPOCH) for name in OTHERS for x in LEVELS],
    "small": [Job(task, "", seed, 300_000) for seed in range(3) for task in SMALL],
}


class Numbered(gym.Wrapper):
    """Adds the step's number to the observation."""

    def __init__(self, task: str) -> None:
        super().__init__(gym.make(task))
        clock = gym.spaces.Box(0, np.inf, (1,))
        self.observation_space = gym.spaces.Tuple((self.env.observation_space, clock))

    def reset(self, **options: Any) -> tuple:
        (observation, info), self.time = self.env.reset(**options), 0
        return (observation, np.float32([0])), info

    def step(self, action: Any) -> tuple:
        (observation, *rest), self.time = self.env.step(action), self.time + 1
        return (observation, np.float32([self.time])), *rest


def best_epoch(run: Run) -> float:
    """POPGym's measure: the highest mean return of the training episodes that ended in an epoch."""
    epochs = (np.array(run.history["step"]) - 1) // EPOCH
    returns = np.array(run.history["return"])
    return max(returns[epochs == each].mean() for each in range(run.step // EPOCH))


def solved(run: Run) -> bool:
    return run.step % EPOCH == 0 and best_epoch(run) >= SOLVED


def perform(job: Job) -> dict[str, float]:
    """The job's score, the steps that it took, and its CPU seconds."""
    env: Any
    env, kwargs = SMALL.get(job.task, (f"popgym:popgym-{job.task}-v0", {}))
    settings = {key: value for key, value in rl.recipe().items() if key not in job.variant.split()}
    if job.variant == "clock":
        env, kwargs = Numbered, {"task": env}
        settings["memory"] = "none"
    settings |= {"env_kwargs": kwargs, "callback": None if job.task in SMALL else solved}
    began = time.process_time()
    run = rl.train("ppo", env, job.steps, job.seed, progress=False, **settings)
    seconds = time.process_time() - began
    if job.task in SMALL:
        score = rl.evaluate(run.agent, env, 100, job.seed, env_kwargs=kwargs).mean()
    else:
        score = best_epoch(run)
    return {"return": round(score, 4), "taken": run.step, "cpu_seconds": round(seconds)}


def stored(job: Job) -> list[dict]:
    return [row for row in store.read(job.arm, FOLDER) if row["seed"] == job.seed]


def run(parts: list[str]) -> None:
    due = [job for part in parts for job in PARTS[part] if not stored(job)]
    pool = Parallel(-1, return_as="generator", batch_size=1)
    for job, measures in zip(due, pool(delayed(perform)(job) for job in due)):
        studies.record(job.arm, FOLDER, job.seed, measures, "rl.recipe()")


def column(part: str, name: str = "return") -> dict[str, list[float]]:
    """For each task of a part, a value from each of its stored runs."""
    found = defaultdict(list)
    for job in PARTS[part]:
        found[job.task] += [row[name] for row in stored(job)]
    return found


def listed(scores: list[float]) -> str:
    return ", ".join(f"{x:z.2f}" if abs(x) <= 2 else f"{x:.0f}" for x in scores)


def against_the_paper() -> str:
    scores, taken, seconds = (column("popgym", x) for x in ("return", "taken", "cpu_seconds"))
    clock, rows, means = column("clock"), [], []
    for task, published in TASKS.items():
        means.append([np.mean(scores[task]), *published, *clock[task]])
        cost = [f"{np.mean(taken[task]) / 1000:.0f}k", f"{np.mean(seconds[task]):.0f}"]
        numbers = [f"{x:z.2f}" for x in means[-1]]
        name = task + " (tuned on)" * tuned_on(task)
        rows.append([name, *cost, listed(scores[task]), *numbers])
    by_seed = listed([np.mean(each) for each in zip(*scores.values())])
    rows.append(["**Mean**", "", "", by_seed, *(f"**{x:z.3f}**" for x in np.mean(means, axis=0))])
    return table("Task|Steps|CPU s|From seed 0|Ours|Their GRU|Their best|Step number only", rows)


def tuned_on(task: str) -> bool:
    return task.endswith("Medium")


def tally() -> str:
    """Wins, ties and losses against the paper, beside the means."""
    ours = {task: np.mean(scores) for task, scores in column("popgym").items()}
    by_lead = sorted(TASKS, key=lambda task: ours[task] - TASKS[task][0])
    groups = {
        "All": by_lead,
        "Tuned on: the Medium levels": [task for task in TASKS if tuned_on(task)],
        "The Easy and Hard levels": [task for task in TASKS if not tuned_on(task)],
        "All but our four largest wins": by_lead[:-4],
    }
    rows = []
    for label, tasks in groups.items():
        scores = np.array([[ours[task], *TASKS[task]] for task in tasks])
        leads = scores[:, :1].T - scores[:, 1:].T
        counts = [f"{sum(x > TIE)}, {sum(abs(x) <= TIE)}, {sum(x < -TIE)}" for x in leads]
        rows.append([label, str(len(tasks)), *(f"{x:.3f}" for x in scores.mean(0)), *counts])
    header = (
        "Tasks|Count|Ours|Their GRU|Their best|Wins, ties, losses: GRU|Wins, ties, losses: best"
    )
    return table(header, rows)


def summary() -> str:
    """As CSV, for each task: was it tuned on, the paper's two scores, and those of our seeds."""
    lines = ["task,tuned,gru,best,seed_0,seed_1,seed_2"]
    for task, scores in column("popgym").items():
        lines.append(",".join(map(str, [task, int(tuned_on(task)), *TASKS[task], *scores])))
    return "\n".join(lines) + "\n"


def named(keys: str) -> str:
    return ", ".join(f"`{key}`" for key in keys.split()) or "Nothing"


def doubts() -> str:
    """The keys that the short ablation does not support, each beside the whole recipe."""

    def first(arm: str) -> str:
        folder = memory_studies.FOLDER / "hybrid"
        return listed(studies.scores(f"First, {arm}", "training_return", folder))

    def popgym(job: Job) -> str:
        return listed(studies.scores(job.arm, "return", FOLDER))

    rows = [
        [named(job.variant), job.task, f"{job.steps / 1000:.0f}k"]
        + [popgym(job), popgym(replace(job, variant=""))]
        for job in PARTS["doubts"]
        if job.variant and job.seed == 10
    ]
    for keys in memory_studies.IN_DOUBT:
        rows.append([named(keys), "First", "60k", first(f"default {keys}"), first("whole")])
    return table("Left out|Task|Steps|Each seed, without|With the whole recipe", rows)


def page_with_tables() -> str:
    others, seconds = column("others"), column("small", "cpu_seconds")
    by_level = [[name, *(listed(others[name + x]) for x in LEVELS)] for name in OTHERS]
    small = [[task, listed(x), f"{max(seconds[task]):.0f}"] for task, x in column("small").items()]
    by_keys = [
        [named(keys), *(f"{x:z.2f}" for x in scores)]
        + [f"{np.mean(scores):z.2f}", f"{np.mean(cost):.0f}"]
        for keys, scores, cost in zip(
            WITHOUT, *(zip(*column("keys", x).values()) for x in ("return", "cpu_seconds"))
        )
    ]
    tables = {
        "keys": table("|".join(["Left out", *TUNING, "Mean", "CPU s"]), by_keys),
        "doubts": doubts(),
        "tally": tally(),
        "popgym": against_the_paper(),
        "others": table("|".join(["Task", *LEVELS]), by_level),
        "small": table("Task|Greedy return, from seed 0|CPU s", small),
    }
    return with_tables(PAGE, tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help="default: all")
    run(parser.parse_args().parts)
    PAGE.write_text(page_with_tables(), encoding="utf-8")
    SUMMARY.write_text(summary(), encoding="utf-8")
