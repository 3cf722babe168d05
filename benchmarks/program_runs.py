"""Run the three programs as commands, and write their table on the results page.

Runs that `results/programs` holds already are skipped: delete their rows to repeat them.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from pages import table, with_tables

from rnnrl_lessons import studies
from rnnrl_lessons.studies import store

HERE = Path(__file__).parent
FOLDER, PAGE = HERE / "results" / "programs", HERE.parent / "book" / "results.md"
FIRST_SEED = 10  # the programs were tuned on lower ones, and on those from 100 up
COMMANDS = {
    "ppo.py": range(5),
    "drqn.py": range(5),
    "sac.py": range(5),
    "ppo.py --env cue:Cue-v0 --steps 30000": range(3),
    "drqn.py --env cue:Cue-v0 --steps 30000": range(3),
    "sac.py --env cue:SteeredCue-v0 --steps 30000": range(3),
}


def arm(command: str) -> str:
    return re.sub(r"\W+", "-", command)


def measure(command: str, seed: int) -> dict[str, float]:
    program, *flags = command.split()
    words = [sys.executable, f"../notebooks/programs/{program}", *flags, "--seed", str(seed)]
    before = sum(os.times()[2:4])
    last = subprocess.check_output(words, cwd=HERE, text=True).split()[-1]
    return {"return": float(last), "cpu_seconds": round(sum(os.times()[2:4]) - before)}


def page_with_tables() -> str:
    rows = []
    for command in COMMANDS:
        runs = store.read(arm(command), FOLDER)
        returns = [run["return"] for run in runs]
        digits = 2 if "cue" in command else 0
        each = ", ".join(f"{value:.{digits}f}" for value in returns)
        slowest = max(run["cpu_seconds"] for run in runs)
        rows.append(
            [f"`{command}`", each, f"{sum(returns) / len(runs):.{digits}f}", f"{slowest:.0f}"]
        )
    header = f"Command|Return, from seed {FIRST_SEED}|Mean|CPU s"
    return with_tables(PAGE, {"programs": table(header, rows)})


if __name__ == "__main__":
    for command, seeds in COMMANDS.items():
        done = {row["seed"] for row in store.read(arm(command), FOLDER)}
        for seed in sorted({FIRST_SEED + n for n in seeds} - done):
            studies.record(arm(command), FOLDER, seed, measure(command, seed), command)
    PAGE.write_text(page_with_tables(), encoding="utf-8")
