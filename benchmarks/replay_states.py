"""The studies of chapters 6 to 8: `drqn.py` and `sac.py`, each with one thing changed.

Runs that `notebooks/results` holds already are skipped: delete their files to repeat them.
"""

import sys
import time
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import torch

from rnnrl_lessons.envs.tasks import Echo
from rnnrl_lessons.studies import record, store

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
sys.path.append(str(NOTEBOOKS))

from editing import edit  # noqa: E402

FOLDER = NOTEBOOKS / "results"
SEEDS = {"drqn": range(10, 15), "echo": range(10, 15), "sac": range(10, 13)}
STEPS = {"drqn": 32_000, "echo": 24_000, "sac": 20_000}
PROGRAMS = {"drqn": "drqn.py", "echo": "drqn.py", "sac": "sac.py"}
ECHO = gym.envs.registration.EnvSpec("Echo", lambda: gym.wrappers.FlattenObservation(Echo(2)))
# Each answer is paid at once, so there is no future to value. A right one pays 1/18, scaled to 1.
# These settings were chosen on seed 100.
FOR_ECHO = {"LENGTH": 3, "N_STEP": 1, "GAMMA": 0, "REWARD_SCALE": 18, "LEARNING_RATE": 0.02}

ZEROS = """
- return dict(batch, mask=mask, state=steps["state"][0])
+ return dict(batch, mask=mask, state=0 * steps["state"][0])
"""
# As much burn-in as the window that lies deepest in its episode needs. The ring never wraps.
FROM_THE_START = """
  first, columns, mask = draw_windows(buffer, count, length, spare=burn_in)
+ above = (first - torch.arange(502)[:, None]).clamp(min=0)
+ burn_in = int(buffer.rings["starts"][above, columns].byte().argmax(0).max())
"""
# The agent acts as before, but the states in the buffer come from its untrained memory.
OLDEST = """
  target = copy.deepcopy(agent)
+ untrained = copy.deepcopy(agent.memory).requires_grad_(False)
+ old_state = torch.zeros(N_ENVS, agent.state_size)

- buffer.add(collector.step(noise=max(EPSILON, falling)))
+ row = collector.step(noise=max(EPSILON, falling))
+ buffer.add(dict(row, state=old_state))
+ _, old_state = untrained(row["inputs"][None], old_state, row["starts"][None])
"""
SHARED = """
- self.critic_memory = memory(size)
+ self.critic_memory = self.actor_memory
"""
CRITIC_ALONE = """
- proposed, log_probs = squashed_sample(agent.actor(actor_features))
+ proposed, log_probs = squashed_sample(agent.actor(actor_features.detach()))
"""
# Every unit begins with a time scale of 2 steps, as in a plain `nn.LSTM`.
QUICK_UNITS = """
- biases = [-keep, keep, 0 * keep, 0 * keep]
+ biases = [0 * keep] * 4
"""
# The critic's memory reads the judged action, in the place of the last one. Needs BURN_IN = 0.
WRONG_WIRING = """
+ def judging(inputs: Tensor, actions: Tensor) -> Tensor:
+     return torch.cat([inputs[..., : -actions.shape[-1]], actions], dim=-1)
  def mlp(inputs: int, outputs: int) -> nn.Sequential:

- _, critic_state = self.critic_memory(x[None], critic_state, starts[None])
  actions, _ = squashed_sample(self.actor(features[0]), noise)
+ _, critic_state = self.critic_memory(judging(x, actions)[None], critic_state, starts[None])

- q = agent.q(features.detach(), proposed).amin(0)
+ q = agent.q(features, proposed).amin(0)

- features = unroll_window(agent.critic_memory, batch, critic_state)[:T]
+ taken = batch | {"inputs": judging(batch["inputs"], batch["actions"])}
+ batch = batch | {"inputs": judging(batch["inputs"], proposed)}
+ features = unroll_window(agent.critic_memory, taken, critic_state)[:T]
+ agent.critic_memory.requires_grad_(False)
+ what_if = unroll_window(agent.critic_memory, batch, critic_state)[:T]
+ agent.critic_memory.requires_grad_(True)

- + actor_loss(agent, features, proposed[:T], log_probs[:T])
+ + actor_loss(agent, what_if, proposed[:T], log_probs[:T])
"""
ARMS: dict[str, dict[str, tuple[list[str], dict[str, Any]]]] = {
    "drqn": {
        "zeros": ([ZEROS], {"BURN_IN": 0}),
        "zeros, burn-in": ([ZEROS], {}),
        "stored": ([], {"BURN_IN": 0}),
        "stored, burn-in": ([], {}),
        "from the start": ([FROM_THE_START], {}),
        "oldest": ([OLDEST], {"BURN_IN": 0}),
        "oldest, burn-in": ([OLDEST], {}),
        "1-step targets": ([], {"N_STEP": 1}),
    },
    "echo": {
        "stored": ([], {**FOR_ECHO, "BURN_IN": 0}),
        "oldest": ([OLDEST], {**FOR_ECHO, "BURN_IN": 0}),
        "oldest, burn-in": ([OLDEST], FOR_ECHO),
    },
    "sac": {
        "zeros": ([ZEROS], {"BURN_IN": 0}),
        "stored": ([], {"BURN_IN": 0}),
        "stored, burn-in": ([], {}),
        "zeros, quick units": ([ZEROS, QUICK_UNITS], {"BURN_IN": 0}),
        "wrong wiring": ([WRONG_WIRING], {"BURN_IN": 0}),
        "shared, both losses": ([SHARED], {}),
        "shared, critic's loss": ([SHARED, CRITIC_ALONE], {}),
    },
}


def programs() -> dict[tuple[str, str], ModuleType]:
    """Each arm's edited program, under its study's name and its own."""
    return {
        (name, arm): edit(NOTEBOOKS / "programs" / PROGRAMS[name], *diffs, **constants)
        for name, arms in ARMS.items()
        for arm, (diffs, constants) in arms.items()
    }


def return_if_cleared(program: Any, agent: Any) -> float:
    """The greedy return when the state is cleared every LENGTH steps, as in windows from zeros."""
    act, times = agent.act, count()

    def forgetful(x: Any, state: Any, starts: Any, noise: float) -> Any:
        return act(x, state * (next(times) % program.LENGTH > 0), starts, noise)

    agent.act = forgetful
    seeds = [10**6 + program.N_ENVS * i for i in range(4)]  # those of `train`
    return sum(program.evaluate(agent, program.make_envs(None), seed) for seed in seeds) / 4


def measure(program: Any, task: Any, steps: int, seed: int, cleared: bool) -> dict[str, float]:
    """The greedy return on a task, or on the program's default one, and what the run cost."""
    began = time.process_time()
    score, agent, _ = program.train(task, steps, seed)
    seconds = time.process_time() - began
    result = {"return": score, "steps": steps, "cpu_seconds": seconds}
    if cleared:
        result["return_if_cleared"] = return_if_cleared(program, agent)
    return {name: round(value, 2) for name, value in result.items()}


def run(folder: Path, steps: dict[str, int], seeds: dict[str, range]) -> None:
    torch.set_num_threads(1)
    versions, edited = f"torch {torch.__version__}, gymnasium {gym.__version__}", programs()
    for seed in sorted(set().union(*seeds.values())):
        for (name, arm), program in edited.items():
            done = [row["seed"] for row in store.read(arm, folder / name)]
            if seed in seeds[name] and seed not in done:
                task = ECHO if name == "echo" else None
                found = measure(program, task, steps[name], seed, cleared=arm == "zeros")
                record(arm, folder / name, seed, found, f"{PROGRAMS[name]}, {versions}")
                print(name, arm, seed, found, flush=True)


if __name__ == "__main__":
    run(FOLDER, STEPS, SEEDS)
