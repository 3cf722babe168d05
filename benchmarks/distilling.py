"""Distil a teacher, fine-tune the student, and write both tables on the results page.

Runs that `results/distilling` holds already are skipped: delete their rows to repeat them.
"""

import statistics
import time
from pathlib import Path

from carts import Carts, teacher
from pages import table, with_tables

import rnnrl_lessons as rl
from rnnrl_lessons import studies
from rnnrl_lessons.studies import store

HERE = Path(__file__).parent
FOLDER, PAGE = HERE / "results" / "distilling", HERE.parent / "book" / "results.md"
TUNING = {"ppo": {"steps": 100_000, "critic_info": "truth"}, "sac": {"steps": 30_000}}
WAITS, SEEDS = (0.2, 0), range(5)
RULES = {"Never pushing": lambda seen: 0 * seen, "The teacher": teacher}


def score(player: object) -> float:
    return round(float(rl.evaluate(player, Carts, episodes=512).mean()), 3)


def measure(algorithm: str, seed: int) -> dict:
    began = time.process_time()
    clone = rl.imitate(algorithm, Carts, teacher=teacher, seed=seed, progress=False)
    found: dict = {"cpu_seconds": round(time.process_time() - began), "return": score(clone.agent)}
    options = TUNING[algorithm] | {"seed": seed, "eval_episodes": 64, "progress": False}
    options["eval_every"] = options["steps"] // 30
    for wait in WAITS:
        run = rl.train(algorithm, Carts, init=clone, critic_first=wait, **options)
        found[f"worst {wait}"] = round(min(run.evaluations["return"]), 3)
        found[f"final {wait}"] = score(run.agent)
    return found


def page_with_tables() -> str:
    stored = {name: store.read(name.replace(" ", "-"), FOLDER) for name in (*RULES, *TUNING)}

    def cells(algorithm: str, key: str) -> list[str]:
        values = [run[key] for run in stored[algorithm]]
        return [", ".join(f"{value:.1f}" for value in values), f"{statistics.fmean(values):.1f}"]

    clones = [[name, "", cells(name, "return")[1], ""] for name in RULES]
    for name in TUNING:
        slowest = max(run["cpu_seconds"] for run in stored[name])
        clones.append([f"{name.upper()}, taught", *cells(name, "return"), f"{slowest:.0f}"])
    tuned = [
        [name.upper(), str(wait), *cells(name, f"worst {wait}"), *cells(name, f"final {wait}")]
        for name in TUNING
        for wait in WAITS
    ]
    header = "Agent|`critic_first`|Worst evaluation, seeds 0–4|Mean|Final return|Mean"
    tables = {"dagger": table("Player|Return, seeds 0–4|Mean|CPU s", clones)}
    return with_tables(PAGE, tables | {"fine-tuning": table(header, tuned)})


if __name__ == "__main__":
    for name, rule in RULES.items():
        studies.record(name.replace(" ", "-"), FOLDER, 0, {"return": score(rule)}, name)
    for algorithm in TUNING:
        for seed in sorted({*SEEDS} - {row["seed"] for row in store.read(algorithm, FOLDER)}):
            studies.record(algorithm, FOLDER, seed, measure(algorithm, seed), algorithm)
    PAGE.write_text(page_with_tables(), encoding="utf-8")
