"""The gallery of chapter 9: the logs of `ppo.py`, sound and with six faults.

Runs that `notebooks/results/logs` holds already are skipped: delete their files to repeat them.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from rnnrl_lessons.studies import record, store

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
sys.path.append(str(NOTEBOOKS))

from editing import edit  # noqa: E402

FOLDER = NOTEBOOKS / "results" / "logs"
PROGRAM = NOTEBOOKS / "programs" / "ppo.py"
SEEDS = range(10, 13)  # the faults were chosen on seed 100
STEPS, POINTS = 20_480, 10  # a stored point is the mean of four rollouts

LOGGING = """
+ log.append(read_gauges(ratio, policy.entropy(), values, batch))
  return losses[batch["acted"]].mean()
"""
FROM_ZEROS = """
- policy, values, _ = agent(batch["inputs"], batch["state"][0], batch["starts"])
+ policy, values, _ = agent(batch["inputs"], 0 * batch["state"][0], batch["starts"])
"""
NEVER_ENDS = """
- errors = rewards + gamma * torch.where(terminated, 0, next_values) - values
+ errors = rewards + gamma * next_values - values
"""
NEVER_CLEARS = """
- h = torch.where(start[:, None], 0, h)
- c = torch.where(start[:, None], 0, c)
"""
DETACHES = """
- output, (h, c) = lstm(x[None], (h, c))
+ output, (h, c) = lstm(x[None], (h.detach(), c.detach()))
"""
ARMS: dict[str, tuple[list[str], dict]] = {
    "sound": ([], {}),
    "from zeros": ([FROM_ZEROS], {}),
    "high learning rate": ([], {"LEARNING_RATE": 0.1}),
    "large rewards": ([], {"REWARD_SCALE": 10}),
    "never ends": ([NEVER_ENDS], {}),
    "never clears": ([NEVER_CLEARS], {}),
    "detaches": ([DETACHES], {}),
}


@torch.no_grad()
def read_gauges(ratio, entropy, values, batch):  # each [T, B]
    real = batch["acted"]
    targets = batch["returns"][real]
    return {
        "ratio error": (ratio[real] - 1).abs().max().item(),
        "entropy": entropy[real].mean().item(),
        "value": values[real].mean().item(),
        "explained variance": 1 - ((targets - values[real]).var() / targets.var()).item(),
    }


def measure(arm: str, seed: int, steps: int, points: int) -> dict[str, float]:
    """The late return, and each gauge at `points` times, under names such as `entropy 3`."""
    diffs, constants = ARMS[arm]
    log: list[dict[str, float]] = []
    ppo = edit(PROGRAM, LOGGING, *diffs, log=log, read_gauges=read_gauges, **constants)
    returns = ppo.train(None, steps, seed)[2]["return"]
    firsts = log[:: ppo.EPOCHS * ppo.MINIBATCHES]
    gauges = {name: np.array([row[name] for row in firsts]) for name in firsts[0]}
    gauges["value"] /= ppo.REWARD_SCALE
    found = {
        f"{name} {point}": float(f"{part.mean():.4g}")
        for name, readings in {"return": np.array(returns), **gauges}.items()
        for point, part in enumerate(np.array_split(readings, points))
    }
    return {"return": found[f"return {points - 1}"], "steps": steps, **found}


def run(folder: Path, seeds: range = SEEDS, steps: int = STEPS, points: int = POINTS) -> None:
    torch.set_num_threads(1)
    made_by = f"ppo.py, torch {torch.__version__}, gymnasium {gym.__version__}"
    for arm in ARMS:
        for seed in seeds[len(store.read(arm, folder)) :]:
            found = measure(arm, seed, steps, points)
            record(arm, folder, seed, found, made_by)
            print(arm, seed, found["return"], flush=True)


if __name__ == "__main__":
    run(FOLDER)
