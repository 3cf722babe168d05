"""Learning from images with the CNN: against its bare passes, and beside sb3-contrib."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from timing import race, seconds

import rnnrl_lessons as rl
from rnnrl_lessons.collecting import Collector
from rnnrl_lessons.images import ImageEncoder

ENVS, ROLLOUT, UNITS, EPOCHS, MINIBATCHES = 16, 32, 128, 2, 2
PPO = {"rollout_length": ROLLOUT, "epochs": EPOCHS, "minibatches": MINIBATCHES}
PPO |= {"critic": "shared", "hidden_size": UNITS, "head_sizes": (), "previous_action": False}
DRQN = {"hidden_size": UNITS, "head_sizes": (), "previous_action": False, "buffer_size": 2000}
CASES = {"PPO, 42 × 42": ("ppo", 42, PPO), "DRQN, 84 × 84": ("drqn", 84, DRQN)}
# With these, glibc keeps freed memory. Only the bare passes get them, so those pay no page faults.
KEEP_MEMORY = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**30))


class Dot(gym.Env):
    """A moving dot that costs almost nothing to draw. Episodes last 100 steps on average."""

    action_space = gym.spaces.Discrete(6)

    def __init__(self, side: int) -> None:
        self.side, self.observation_space = side, gym.spaces.Box(0, 255, (1, side, side), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple:
        picture, chance = np.zeros((1, self.side, self.side), np.uint8), self.np_random.random()
        picture[0, int(chance * self.side), action] = 255
        return picture, float(action == 0), chance < 0.01, False, {}


def learning(case: str, bare: bool) -> Callable[[], object]:
    """All of PPO's learning from one rollout, or one update of DRQN. Or only the passes in that."""
    algorithm, side, settings = CASES[case]
    agent = rl.agents.AGENTS[algorithm](Dot(side).observation_space, Dot.action_space, **settings)
    collector = Collector(agent, partial(Dot, side), normalize=True)
    steps, s = [collector.step() for _ in range(ROLLOUT)], agent.settings
    if algorithm == "drqn":
        for step in steps:
            agent.store(step)
    if not bare:
        ppo = algorithm == "ppo"
        return lambda: agent.learn(agent.make_rollout(steps) if ppo else 1)

    trunk, head = agent.trunks["actor"], torch.nn.Linear(UNITS, 7)
    cnn = trunk.encoder.networks[0]

    def passes(rows: int, columns: int, gradient: bool) -> Callable[[], object]:
        images = torch.randn(rows * columns, 1, side, side)

        @torch.set_grad_enabled(gradient)
        def run() -> None:
            outputs = head(trunk.memory.rnn(cnn(images).view(rows, columns, -1))[0])
            if gradient:
                outputs.sum().backward()

        return run

    if algorithm == "ppo":
        calls = [passes(ROLLOUT, ENVS // MINIBATCHES, True)] * EPOCHS * MINIBATCHES
    else:  # burn-in, the online network, and the target network
        rows = [s.burn_in, s.sequence_length + s.n_step, s.burn_in + s.sequence_length + s.n_step]
        calls = [passes(count, s.batch_size, i == 1) for i, count in enumerate(rows)]
    return lambda: [call() for call in calls]


def against_the_limit(rounds: int = 15) -> dict:
    """Each side has a process of its own, and they take turns."""
    found = {}
    for case in CASES:
        sides = {
            side: subprocess.Popen(
                [sys.executable, __file__, case, side],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | (KEEP_MEMORY if side == "bare" else {}),
            )
            for side in ("learning", "bare")
        }
        times = {side: [] for side in sides}
        for _ in range(rounds):
            for side, process in sides.items():
                print(file=process.stdin, flush=True)
                times[side].append(float(process.stdout.readline()))
        for process in sides.values():
            process.communicate()
        found[case] = {side: float(np.median(each[2:])) for side, each in times.items()}
    return found


def beside_sb3(steps: int = 4 * ROLLOUT * ENVS) -> dict:
    """CPU seconds for that many steps of PPO at 42 × 42, acting too. The peer gets our CNN."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    class Ours(BaseFeaturesExtractor):
        def __init__(self, space: gym.spaces.Box) -> None:
            super().__init__(space, UNITS)
            self.cnn = ImageEncoder(space.shape, UNITS)

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.cnn(images)

    def theirs() -> None:
        network = {"features_extractor_class": Ours, "lstm_hidden_size": UNITS, "net_arch": []}
        network |= {"shared_lstm": True, "enable_critic_lstm": False, "ortho_init": False}
        network |= {"optimizer_kwargs": {"fused": True}}
        batch = {
            "n_steps": ROLLOUT,
            "batch_size": ROLLOUT * ENVS // MINIBATCHES,
            "n_epochs": EPOCHS,
        }
        envs = make_vec_env(partial(Dot, 42), ENVS, seed=0)
        RecurrentPPO("CnnLstmPolicy", envs, policy_kwargs=network, seed=0, **batch).learn(steps)

    ours = partial(rl.train, "ppo", partial(Dot, 42), steps, progress=False, **PPO)
    return race({"ours": ours, "sb3-contrib": theirs}, rounds=5, least=0)


# One side of `against_the_limit`: a timing for each line that it is sent.
if __name__ == "__main__":
    torch.set_num_threads(1)
    function = learning(sys.argv[1], bare=sys.argv[2] == "bare")
    for _ in sys.stdin:
        print(seconds(function), flush=True)
