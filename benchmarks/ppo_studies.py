"""The studies of chapters 4 and 5: `ppo.py`, with the changes that those chapters show.

Runs that `notebooks/results` holds already are skipped: delete their files to repeat them.
"""

import sys
from pathlib import Path
from types import ModuleType

import gymnasium as gym
import numpy as np
import torch

from rnnrl_lessons.studies import record, store

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
sys.path.append(str(NOTEBOOKS))

from editing import edit  # noqa: E402

FOLDER = NOTEBOOKS / "results"
PROGRAM = NOTEBOOKS / "programs" / "ppo.py"
FIRST_SEED = 10  # settings were chosen on seeds from 100 up

NO_STANDARDISING = """
- return ((observations - self.mean) / deviation).clamp(-10, 10).float()
+ return observations.float()
"""
NO_BYPASS = """
- return torch.cat([inputs, outputs], dim=-1), torch.cat([h[0], c[0]], dim=-1)
+ return outputs, torch.cat([h[0], c[0]], dim=-1)

- size = observation_size + n_actions + HIDDEN_SIZE
+ size = HIDDEN_SIZE
"""
TORCH_WEIGHTS = """
- keep = torch.logspace(-3, 5, HIDDEN_SIZE, base=2).log()
- biases = [-keep, keep, 0 * keep, 0 * keep]
- self.lstm.bias_ih_l0 = nn.Parameter(torch.cat(biases))
- self.lstm.weight_ih_l0 = nn.Linear(input_size, 4 * HIDDEN_SIZE).weight
"""
CHOOSING = """
- for columns in torch.randperm(N_ENVS).tensor_split(min(MINIBATCHES, N_ENVS)):
-     batch = {name: tensor[:, columns] for name, tensor in rollout.items()}
+ chosen = rollout | {"state": choose(agent, rollout)}
+ cut = {name: torch.cat(tensor.split(LENGTH), dim=1) for name, tensor in chosen.items()}
+ for columns in torch.randperm(cut["starts"].shape[1]).tensor_split(MINIBATCHES):
+     batch = {name: tensor[:, columns] for name, tensor in cut.items()}
"""
CORRIDOR = {"LAST_ACTION": False, "REWARD_SCALE": 1}


def stored(agent, rollout):
    return rollout["state"]  # [T, B, 2H]


def zeroed(agent, rollout):
    return torch.zeros_like(rollout["state"])


@torch.no_grad()
def refreshed(agent, rollout):
    states = [rollout["state"][0]]  # the rows before this one are gone
    for x, start in zip(rollout["inputs"][:-1], rollout["starts"]):
        states.append(agent.memory(x[None], states[-1], start[None])[1])
    return torch.stack(states)


def first_states(**constants) -> dict[str, ModuleType]:
    return {
        choose.__name__: edit(PROGRAM, CHOOSING, choose=choose, LENGTH=4, **constants)
        for choose in (stored, zeroed, refreshed)
    }


def studies() -> dict[str, tuple[int | None, int, int, dict[str, ModuleType]]]:
    """By name: the corridor's length or None for CartPole, steps, how many seeds, and the arms."""
    helpers = {
        "smallest": edit(PROGRAM, TORCH_WEIGHTS, NO_BYPASS, NO_STANDARDISING, LAST_ACTION=False),
        "+ standardising": edit(PROGRAM, TORCH_WEIGHTS, NO_BYPASS, LAST_ACTION=False),
        "+ last action": edit(PROGRAM, TORCH_WEIGHTS, NO_BYPASS),
        "+ bypass": edit(PROGRAM, TORCH_WEIGHTS),
        "+ initial weights": edit(PROGRAM),
    }
    weights = {
        "torch's weights": edit(PROGRAM, TORCH_WEIGHTS, **CORRIDOR),
        "our initial weights": edit(PROGRAM, **CORRIDOR),
    }
    longer = {
        f"{choose.__name__}, {length}": edit(PROGRAM, CHOOSING, choose=choose, LENGTH=length)
        for choose in (stored, zeroed)
        for length in (8, 32)
    }
    return {
        "helpers": (None, 20_000, 5, helpers),
        "corridor of 14": (14, 20_000, 5, weights),
        "corridor of 30": (30, 40_000, 5, weights),
        "first state, CartPole": (None, 20_000, 10, first_states()),
        "first state, corridor": (6, 20_000, 10, first_states(**CORRIDOR)),
        "sequence length": (None, 20_000, 10, longer),
    }


def run(folder: Path, chosen: dict) -> None:
    """Store each run's mean training return over the last fifth of its rollouts."""
    torch.set_num_threads(1)
    for name, (length, steps, seeds, arms) in chosen.items():
        task = gym.make("rnnrl_lessons:rnnrl/Corridor-v0", length=length).spec if length else None
        made_by = f"ppo.py, torch {torch.__version__}, gymnasium {gym.__version__}"
        for arm, program in arms.items():
            for seed in range(FIRST_SEED + len(store.read(arm, folder / name)), FIRST_SEED + seeds):
                curve = program.train(task, steps, seed)[2]["return"]
                late = round(float(np.mean(curve[-max(len(curve) // 5, 1) :])), 3)
                record(arm, folder / name, seed, {"return": late, "steps": steps}, made_by)
                print(name, arm, seed, late, flush=True)


if __name__ == "__main__":
    run(FOLDER, studies())
