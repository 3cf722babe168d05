"""The studies of chapters 13 and 14: sequence length against the gap, and the hybrid's parts.

Runs that `notebooks/results` holds already are skipped: delete their files to repeat them.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

import rnnrl_lessons as rl
from rnnrl_lessons.envs.tasks import Corridor, Echo
from rnnrl_lessons.memories import Memory, make_memory
from rnnrl_lessons.memories.hybrid import Hybrid
from rnnrl_lessons.studies import record, store

FOLDER = Path(__file__).parents[1] / "notebooks" / "results"
FIRST_SEED = 10  # settings were chosen on other seeds
EPISODES = 320  # in every corridor, so that each gets as many examples and gradient steps


class First(gym.Env):
    """See one of four symbols at each of 60 steps, and always name the one that came first."""

    observation_space = action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.symbols, self.time = self.np_random.integers(4, size=61), 0
        return self.symbols[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.time += 1
        reward = (action == self.symbols[0]) / 60
        return self.symbols[self.time], reward, self.time == 60, False, {}


def hybrid_without(part: str, input_size: int, hidden_size: int) -> Hybrid:
    """The recipe's memory, with its `"mark"`, `"sums"` or `"LRU"` silenced. The weights stay."""
    memory = Hybrid(input_size, hidden_size, layers=1, time_scale=rl.recipe()["time_scale"])

    def unmarked(layer: Any, given: tuple[Tensor]) -> Tensor:  # [T, B, F + 1], the mark last
        return given[0] * (torch.arange(input_size + 1) < input_size)

    if part == "mark":
        sums = memory.sums
        for layer in (sums.keep, sums.write, sums.value, sums.read, *memory.lru.writes):
            layer.register_forward_pre_hook(unmarked)
    else:
        last = {"sums": memory.sums.norm, "LRU": memory.narrow}[part]
        last.register_forward_hook(lambda layer, given, output: 0 * output)
    return memory


def deaf_lstm(gap: int, input_size: int, hidden_size: int) -> Memory:
    """`long_memory`'s LSTM, but its weights for the cue begin at 0, so that it writes none."""
    memory = make_memory("lstm", input_size, hidden_size, time_scale=2 * gap)
    memory.get_parameter("rnn.weight_ih_l0").data[:, 0] = 0
    return memory


@dataclass(frozen=True)
class Arm:
    env: Any
    steps: int
    seeds: int
    settings: dict[str, Any]


def corridor(gap: int, deaf: bool = False, **changes: Any) -> Arm:
    """A rollout is one episode of each environment, so the turn ends a sequence of full length."""
    settings = rl.long_memory(gap, rollout_length=gap + 1, **changes)
    if deaf:
        settings["memory"] = partial(deaf_lstm, gap)
    return Arm(partial(Corridor, gap), EPISODES * (gap + 1), 5, settings)


def hybrid(env: Any, without: str = "") -> Arm:
    memory = partial(hybrid_without, without) if without else "hybrid"
    return Arm(env, 60_000, 3, rl.recipe(memory=memory, previous_action=False))


def recipe_without(keys: str) -> Arm:
    """To set beside "First, whole": the same, with some of the recipe's keys at their defaults."""
    whole = hybrid(First)
    return replace(
        whole, settings={k: x for k, x in whole.settings.items() if k not in keys.split()}
    )


IN_DOUBT = ("time_scale", "head_sizes activation", "epochs minibatches", "entropy_weight")
STUDIES = {
    "long corridors": {
        **{
            f"gap {gap}, sequences of {length}": corridor(gap, sequence_length=length)
            for gap in (15, 63, 255)
            for length in (4, 16, 64, 256)
            if length <= gap + 1
        },
        "gap 63, deaf, sequences of 4": corridor(63, deaf=True, sequence_length=4),
        "gap 63, deaf, sequences of 64": corridor(63, deaf=True, sequence_length=64),
        "gap 255, time scale 33": corridor(255, time_scale=33),
        "gap 255, not standardised": corridor(255, normalize_observations=False),
        "gap 255, usual gamma and lambda": corridor(255, gamma=0.99, gae_lambda=0.95),
    },
    "hybrid": {
        "First, whole": hybrid(First),
        "First, no mark": hybrid(First, "mark"),
        "First, no sums": hybrid(First, "sums"),
        **{f"First, default {keys}": recipe_without(keys) for keys in IN_DOUBT},
        "Echo, whole": hybrid(partial(Echo, 12)),
        "Echo, no LRU": hybrid(partial(Echo, 12), "LRU"),
    },
}


def run(folder: Path, chosen: dict[str, dict[str, Arm]]) -> None:
    """Store the mean return of each run's training episodes: of the last quarter, and of all."""
    torch.set_num_threads(1)
    made_by = f"rl.train, torch {torch.__version__}, gymnasium {gym.__version__}"
    for study, arms in chosen.items():
        for name, arm in arms.items():
            done = len(store.read(name, folder / study))
            for seed in range(FIRST_SEED + done, FIRST_SEED + arm.seeds):
                trained = rl.train("ppo", arm.env, arm.steps, seed, progress=False, **arm.settings)
                returns = trained.history["return"]
                late, whole = np.mean(np.array_split(returns, 4)[-1]), np.mean(returns)
                measures = {"return": round(late, 3), "training_return": round(whole, 3)}
                record(name, folder / study, seed, measures | {"steps": arm.steps}, made_by)
                print(f"{name}, seed {seed}: {late:.2f}", flush=True)


if __name__ == "__main__":
    run(FOLDER, STUDIES)
