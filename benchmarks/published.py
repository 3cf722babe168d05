"""What goes with the long runs of `notebooks/long_runs.py`.

python benchmarks/published.py                    # write the tables of their page and the README
python benchmarks/published.py film               # record the hopper for chapter 12
python benchmarks/published.py recipe pong ppo 0  # a run of the library's recipe, with a seed

With `sac-falls` or `td3-falls` as the agent, a fall has a cost.
"""

import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from pages import table, with_tables
from PIL import Image

import rnnrl_lessons as rl
from rnnrl_lessons import figures, studies

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "notebooks"))
import long_runs  # noqa: E402

RESULTS, RECIPES = ROOT / "notebooks" / "results", ROOT / "benchmarks" / "results" / "recipes"
TASKS = {
    "maze": "MiniGrid MemoryS9",
    "pong": "Flickering Pong",
    "hopper-p": "Hopper-P",
    "hopper-v": "Hopper-V",
    "cheetah-p": "HalfCheetah-P",
    "cheetah-v": "HalfCheetah-V",
}
FALL_COST = 100
AGENTS = {
    "": "",
    "no-memory": " without memory",
    "stack": " with four stacked frames",
    "lstm": " with its LSTMs",
    "falls": f", and a fall costs {FALL_COST}",
}
RECIPE_CHANGES = {"": {}, "falls": {"termination_cost": FALL_COST}}


def recipe(task: str, name: str, seed: str, steps: int = 0, out: Path = RECIPES) -> None:
    """Train the library for as many steps as the reader's program gets, or 600,000 on a robot."""
    algorithm, _, change = name.partition("-")
    like = long_runs.EXPERIMENTS[task]["sac" if algorithm == "td3" else algorithm]
    pixels = task in ("maze", "pong")
    settings = rl.recipe("pixels" if pixels else "control", algorithm, **RECIPE_CHANGES[change])
    steps, began = steps or (like.steps if pixels else 600_000), time.process_time()
    run = rl.train(algorithm, like.env, steps, seed=int(seed), **settings)
    score = rl.evaluate(run.agent, like.env, 64 if task == "maze" else 16).mean()
    measures = {"return": score, "steps": steps, "CPU minutes": (time.process_time() - began) / 60}
    what = f"{version('rnnrl-lessons')}, {settings}"
    studies.record(name, out / task, int(seed), measures, what)


def film(task: str = "hopper-p", steps: int = 400, out: Path = RESULTS) -> None:
    """Store a film of both agents, and all the senses of the one with memory."""
    films = {}
    for name, title in (("sac-no-memory", "without memory"), ("sac", "with memory")):
        sac, envs, agent = long_runs.load(task, name)
        collector, robots = sac.Collector(envs, agent, seed=1000), envs.unwrapped.envs[:8]
        camera, frames, rows, filming = robots[0].unwrapped, [], [], True
        camera.render_mode, camera._cam_dist, camera._cam_pitch = "rgb_array", 1.9, -10
        camera._render_width, camera._render_height = 200, 170
        for step in range(steps):
            senses = np.array([each.unwrapped.robot.calc_state() for each in robots])
            if filming and (step % 4 == 0 or not collector.acted[0]):
                filming = bool(collector.acted[0])
                picture = Image.fromarray(camera.render()).quantize(16).convert("RGB")
                frames.append((np.array(picture), "" if filming else f"it fell at step {step}"))
            row = collector.step(noise=0)
            rows.append((senses, row["acted"][:8]))
        films[title] = frames
    senses, acted = (np.stack(each) for each in zip(*rows[:240]))
    np.savez_compressed(out / task / "played.npz", senses=senses, acted=acted)
    (out / task / "film.png").write_bytes(figures.side_by_side(films, milliseconds=70))


def number(value: float) -> str:
    digits = 2 if abs(value) < 2 else 1 if abs(value) < 100 else 0
    return f"{value:,.{digits}f}".replace("-", "−")


def mean(rows: list[dict], measure: str) -> float:
    return float(np.mean([row[measure] for row in rows]))


def tables() -> dict[str, str]:
    everything, recipes, headlines = [], [], []
    for task, title in TASKS.items():
        published = "; ".join(f"{number(x)}, {who}" for who, x in long_runs.PUBLISHED[task].items())
        for name in long_runs.EXPERIMENTS[task]:
            if rows := studies.store.read(name, RESULTS / task):
                program, _, change = name.partition("-")
                agent = f"`{program}.py`{AGENTS[change]}"
                everything.append([title, agent, *summary(rows)])
                if name == next(iter(long_runs.EXPERIMENTS[task])) or name == "drqn":
                    score = f"{number(mean(rows, 'return'))} ({len(rows)})"
                    headlines.append([title, agent, score, summary(rows)[-1], published])
        for name in ("ppo", "drqn", "sac", "sac-falls", "td3", "td3-falls"):
            if rows := studies.store.read(name, RECIPES / task):
                algorithm, _, change = name.partition("-")
                recipes.append([title, algorithm.upper() + AGENTS[change], *summary(rows)])
    columns = "Task|Agent|Mean return|Each seed|Steps|CPU minutes"
    return {
        "headlines": table("Task|Program|Return (seeds)|CPU minutes|Published", headlines),
        "programs": table(columns, everything),
        "recipes": table(columns, recipes),
    }


def summary(rows: list[dict]) -> list[str]:
    each = ", ".join(number(row["return"]) for row in rows)
    cost = [f"{mean(rows, 'steps'):,.0f}", f"{mean(rows, 'CPU minutes'):.0f}"]
    return [number(mean(rows, "return")), each, *cost]


def pages_with_tables() -> dict[Path, str]:
    made = tables()
    headlines = {"headlines": made.pop("headlines")}
    pages = {"README.md": headlines, "book/index.md": headlines, "book/benchmarks.md": made}
    return {ROOT / page: with_tables(ROOT / page, each) for page, each in pages.items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case []:
            for page, text in pages_with_tables().items():
                page.write_text(text, encoding="utf-8")
        case ["film"]:
            film()
        case ["recipe", task, algorithm, seed] if task in TASKS:
            recipe(task, algorithm, seed)
        case _:
            sys.exit(__doc__)
