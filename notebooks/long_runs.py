"""The long runs of chapters 11 and 12: your programs, with the changes that those chapters show.

    python long_runs.py pong ppo --seed 5

Each run adds a row to OUT/TASK/AGENT.csv, and `rnnrl plot OUT/TASK` draws them. A seed that is
there already is skipped, so a series that was interrupted goes on with the same command.
"""

import argparse
import re
import time
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from editing import edit

from rnnrl_lessons import studies

HERE = Path(__file__).parent

# For all three programs

FASTER = """
- outputs, (h, c) = masked_loop(self.lstm, inputs, (h, c), starts)
+ outputs, (h, c) = unroll(self.lstm, inputs, (h, c), starts)

  from torch import Tensor, nn
+ from rnnrl_lessons import unroll

- optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE, eps=1e-5)
+ optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE, eps=1e-5, fused=True)
"""
FEWER_GAMES = """
- scores = [evaluate(agent, envs, 10**6 + N_ENVS * i) for i in range(4)]
+ scores = [evaluate(agent, envs, 10**6)]
"""
NO_MEMORY = """
- outputs, (h, c) = unroll(self.lstm, inputs, (h, c), starts)
+ alone = inputs.flatten(0, 1)[None]  # [1, T * B, F]: every step begins from a zero state
+ outputs = self.lstm(alone)[0].view(*starts.shape, -1)
"""

# For pictures, in ppo.py and drqn.py

CROP = """
- planes = pictures.movedim(-1, 1).float()
+ planes = pictures[:, 7:38].movedim(-1, 1).float()  # only the rows of the court
"""
ENCODER = """
- self.lstm = nn.LSTM(input_size, HIDDEN_SIZE)
+ layers = nn.Linear(input_size, HIDDEN_SIZE), nn.LayerNorm(HIDDEN_SIZE), nn.ReLU()
+ self.encoder, input_size = nn.Sequential(*layers), HIDDEN_SIZE
+ self.lstm = nn.LSTM(input_size, HIDDEN_SIZE)

+ inputs = self.encoder(inputs)  # [T, B, H]
  h, c = state[None].chunk(2, dim=-1)

- size = observation_size + n_actions + HIDDEN_SIZE
+ size = 2 * HIDDEN_SIZE
"""

# For ppo.py

WIDER_HEADS = """
- self.actor = nn.Sequential(nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, n_actions))
- self.critic = nn.Sequential(nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, 1))
+ self.actor = nn.Sequential(nn.Linear(size, 128), nn.ReLU(), nn.Linear(128, n_actions))
+ self.critic = nn.Sequential(nn.Linear(size, 128), nn.ReLU(), nn.Linear(128, 1))
"""
STANDARD_ADVANTAGES = """
- return {**rollout, "advantages": advantages, "returns": advantages + values}
+ real = advantages[rollout["acted"]]  # the statistics leave out the final rows
+ standardised = (advantages - real.mean()) / (real.std() + 1e-8)
+ return {**rollout, "advantages": standardised, "returns": advantages + values}
"""
PREDICTION = """
  self.critic = nn.Sequential(nn.Linear(size, 128), nn.ReLU(), nn.Linear(128, 1))
+ self.predictor = nn.Linear(size, observation_size)

  policy, values, self.state = agent(inputs[None], self.state, self.starts[None])
+ row.update(visible=self.observations.flatten(1).any(1))

- policy, values, _ = agent(batch["inputs"], batch["state"][0], batch["starts"])
+ features, _ = agent.memory(batch["inputs"], batch["state"][0], batch["starts"])
+ policy, values = Categorical(logits=agent.actor(features)), agent.critic(features).squeeze(-1)

- return losses[batch["acted"]].mean()
+ known = batch["acted"][:-1] & batch["visible"][1:]  # the next picture exists, and is not blank
+ guesses = agent.predictor(features[:-1][known])  # [N, cells]
+ misses = (guesses - batch["inputs"][1:][known][:, : guesses.shape[1]]).square()
+ return losses[batch["acted"]].mean() + PREDICTION_WEIGHT * misses.mean()

  VALUE_WEIGHT = 0.25
+ PREDICTION_WEIGHT = 5  # of the error in guessing the next picture
"""
CONTINUOUS = """
- from torch.distributions import Categorical
+ from torch.distributions import Independent, Normal

- if not (is_vector or is_picture) or not isinstance(choices, gym.spaces.Discrete):
-     needs = "vectors or uint8 pictures [height, width, channels], and Discrete actions"
+ if not (is_vector or is_picture) or not isinstance(choices, gym.spaces.Box):
+     needs = "vectors or uint8 pictures [height, width, channels], and Box actions"

- return TransformAction(envs, lambda actions: actions + choices.start)
+ return TransformAction(envs, lambda actions: actions.clip(choices.low, choices.high))

  self.normalizer = Normalizer(observation_size)
+ self.log_std = nn.Parameter(torch.full((n_actions,), -0.9))

- ) -> tuple[Categorical, Tensor, Tensor]:
+ ) -> tuple[Independent, Tensor, Tensor]:

- return Categorical(logits=self.actor(features)), values, state
+ return Independent(Normal(self.actor(features), self.log_std.exp()), 1), values, state

- self.last_actions = nn.functional.one_hot(actions, self.last_actions.shape[1])
+ self.last_actions = actions.clamp(-1, 1)
"""

# For drqn.py

WIDER_HEAD = """
- self.head = nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, n_actions))
+ self.head = nn.Sequential(nn.Linear(size, 128), nn.ReLU(), nn.Linear(128, n_actions))
"""
KEEP_MEASURING = """
  buffer.add(collector.step(noise=max(EPSILON, falling)))
+ agent.normalizer.update(collector.observations)
"""
REPLAYED_PREDICTION = """
  self.head = nn.Sequential(nn.Linear(size, 128), nn.ReLU(), nn.Linear(128, n_actions))
+ self.predictor = nn.Linear(size, observation_size)

  actions, self.state = self.agent.act(inputs, self.state, self.starts, noise)
+ row.update(visible=self.observations.flatten(1).any(1))

- q = agent.head(unroll_window(agent.memory, batch, batch["state"]))
+ features = unroll_window(agent.memory, batch, batch["state"])
+ q = agent.head(features)

- return td_loss(q, target_q, batch)
+ known = batch["acted"][:-1] & batch["visible"][1:]  # the next picture exists, and is not blank
+ guesses = agent.predictor(features[:-1][known])  # [N, cells]
+ misses = (guesses - batch["inputs"][1:][known][:, : guesses.shape[1]]).square()
+ return td_loss(q, target_q, batch) + PREDICTION_WEIGHT * misses.mean()

  TAU = 0.1
+ PREDICTION_WEIGHT = 0.1  # of the error in guessing the next picture
"""

# For sac.py

LARGER_HEADS = """
- hidden = [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
- return nn.Sequential(*hidden, nn.Linear(64, outputs))
+ first = [nn.Linear(inputs, 128), nn.LayerNorm(128), nn.ReLU()]
+ return nn.Sequential(*first, nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, outputs))
"""
TRACES = """
  from torch import Tensor, nn
+ from traces import Traces

- self.state_size = 4 * HIDDEN_SIZE
- self.normalizer = Normalizer(observation_size)
- size = observation_size + action_size
- self.actor_memory = memory(size)
- self.critic_memory = memory(size)
- self.actor = mlp(size + HIDDEN_SIZE, 2 * action_size)
- self.critics = nn.ModuleList(mlp(size + HIDDEN_SIZE + action_size, 1) for _ in range(2))
+ self.memory = Traces(observation_size + action_size + 1, DECAYS)  # for actor and critics
+ self.state_size, size = self.memory.state_size, self.memory.output_size
+ self.actor = mlp(size, 2 * action_size)
+ self.critics = nn.ModuleList(mlp(size + action_size, 1) for _ in range(2))

- return torch.cat([self.normalizer(observations), last_actions * shown], dim=-1)
+ return torch.cat([observations.float(), last_actions * shown], dim=-1)  # as they come

- actor_state, critic_state = state.chunk(2, dim=-1)
- features, actor_state = self.actor_memory(x[None], actor_state, starts[None])
- _, critic_state = self.critic_memory(x[None], critic_state, starts[None])
- actions, _ = squashed_sample(self.actor(features[0]), noise)
- return actions, torch.cat([actor_state, critic_state], dim=-1)
+ rows, state = self.memory(x[None], state, starts[None])
+ return squashed_sample(self.actor(self.memory.whiten(rows[0])), noise)[0], state

- envs.reset(seed=0)
- seen = torch.cat([step_envs(envs, agent.random_actions())[0] for _ in range(200)])
- agent.normalizer.mean, agent.normalizer.variance = seen.mean(0), seen.var(0)

- self.last_actions = agent.random_actions()
+ self.last_actions = torch.zeros(N_ENVS, agent.action_size + 1)  # and the last reward

- self.last_actions = actions
+ self.last_actions = torch.cat([actions, rewards[:, None]], dim=-1)

- actor_state, critic_state = batch["state"].chunk(2, dim=-1)
- actor_features = unroll_window(agent.actor_memory, batch, actor_state)
- proposed, log_probs = squashed_sample(agent.actor(actor_features))
- features = unroll_window(agent.critic_memory, batch, critic_state)[:T]
+ rows = unroll_window(agent.memory, batch, batch["state"])  # [1 + n, B, ...], since T is 1
+ last = batch["acted"][:-1].cumprod(0).sum(0)  # [B]: the row from which a target bootstraps
+ both = agent.memory.whiten(torch.stack([rows[0], rows[last, torch.arange(len(last))]]))
+ proposed, log_probs = squashed_sample(agent.actor(both))
+ features, last_features = both.chunk(2)  # each [1, B, ...]
  with torch.no_grad():
-     target_features = unroll_window(target.critic_memory, batch, critic_state)
-     bonus = -agent.log_temperature.exp() * log_probs
-     values = target.q(target_features, proposed).amin(0) + bonus
+     bonus = -agent.log_temperature.exp() * log_probs[1:]
+     values = target.q(last_features, proposed[1:]).amin(0) + bonus
+     values = values.expand(len(rows), -1)  # only that of the last row will be read

  buffer.add(collector.step(noise=1))
+ if step >= next_measuring:
+     seen = sample(buffer, 10_000, length=1, burn_in=0, n_step=0)
+     agent.memory.measure(unroll_window(agent.memory, seen, seen["state"])[0])
+     next_measuring = 1.05 * step

  target = copy.deepcopy(agent)
+ next_measuring = WARMUP - N_ENVS  # the step at which to measure the whitening again

  TAU = 0.1
+ DECAYS = (0, 0.8, 0.95, 0.99)  # the traces hold an input for about 1, 5, 20 and 100 steps
"""
MEAN_OF_TWINS = """
- values = target.q(last_features, proposed[1:]).amin(0) + bonus
+ values = target.q(last_features, proposed[1:]).mean(0) + bonus

- q = agent.q(features.detach(), proposed).amin(0)
+ q = agent.q(features.detach(), proposed).mean(0)
"""
COOLING = """
  + actor_loss(agent, features, proposed[:T], log_probs[:T])
- + temperature_loss(agent, log_probs[:T])

  optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
+ agent.log_temperature.data.fill_(np.log(FIRST_TEMPERATURE * COOLING ** (step / steps)))

  TAU = 0.1
+ COOLING = 0.06  # over the run, the temperature falls to this share of the first
"""
COSTLY_FALLS = """
- return dict(row, actions=actions, rewards=rewards, terminated=terminated)
+ rewards = rewards - FALL * terminated  # after the score was kept
+ return dict(row, actions=actions, rewards=rewards, terminated=terminated)

  TAU = 0.1
+ FALL = 50  # what a fall costs in training
"""
SHORT_EPISODES = """
- def make_envs(env_id: str | None) -> gym.vector.VectorEnv:
+ def make_envs(env_id: str | None, **options: int) -> gym.vector.VectorEnv:

- envs = gym.make_vec(env_id or "Pendulum-v1", N_ENVS, "sync", vector_kwargs=mode)
+ envs = gym.make_vec(env_id or "Pendulum-v1", N_ENVS, "sync", vector_kwargs=mode, **options)

- envs = make_envs(env_id)
+ envs = make_envs(env_id, max_episode_steps=EPISODE)

- scores = [evaluate(agent, envs, 10**6)]
+ scores = [evaluate(agent, make_envs(env_id), 10**6)]  # on whole episodes

  TAU = 0.1
+ EPISODE = 200  # the most steps of an episode in training
"""


@dataclass(frozen=True)
class Experiment:
    """A program, the changes to it, and what it trains on for how long."""

    file: str
    env: Any
    steps: int
    diffs: tuple[str, ...]
    constants: dict[str, Any] = field(default_factory=dict)

    def program(self) -> ModuleType:
        path = HERE / "programs" / self.file
        return edit(path, FASTER, *self.diffs, **self.constants)

    def without_memory(self) -> "Experiment":
        return replace(self, diffs=(*self.diffs, NO_MEMORY))


def stacked_pong() -> gym.Env:
    """The last four frames, as the four channels of one picture."""
    env = gym.wrappers.FrameStackObservation(gym.make("rnnrl/FlickeringPong-v0"), 4)
    space = gym.spaces.Box(0, 255, (42, 40, 4), np.uint8)
    return gym.wrappers.TransformObservation(env, lambda x: x[..., 0].transpose(1, 2, 0), space)


PPO_DIFFS = (WIDER_HEADS, STANDARD_ADVANTAGES)
PIXELS = {"REWARD_SCALE": 1, "VALUE_WEIGHT": 2, "GAE_LAMBDA": 0.9}
MAZE = Experiment(
    "ppo.py",
    "rnnrl/MemoryS9-v0",
    500_000,
    PPO_DIFFS,
    PIXELS
    | {"CELLS": 12, "HIDDEN_SIZE": 64, "ROLLOUT_LENGTH": 64, "LEARNING_RATE": 2e-3}
    | {"GAMMA": 0.995, "ENTROPY_WEIGHT": 0.03},
)
PONG = Experiment(
    "ppo.py",
    "rnnrl/FlickeringPong-v0",
    1_000_000,
    (*PPO_DIFFS, FEWER_GAMES, CROP, ENCODER, PREDICTION),
    PIXELS | {"ROLLOUT_LENGTH": 64, "HIDDEN_SIZE": 128, "LEARNING_RATE": 1e-3},
)
PONG_DRQN = Experiment(
    "drqn.py",
    "rnnrl/FlickeringPong-v0",
    800_000,
    (WIDER_HEAD, KEEP_MEASURING, FEWER_GAMES, CROP, ENCODER, REPLAYED_PREDICTION),
    {"HIDDEN_SIZE": 128, "BATCH_SIZE": 24, "BURN_IN": 2, "N_STEP": 5, "BUFFER_ROWS": 16_384}
    | {"WARMUP": 5000, "LEARNING_RATE": 1e-3, "GAMMA": 0.97, "TAU": 0.03, "REWARD_SCALE": 1}
    | {"EPSILON": 0.03, "EXPLORATION": 0.08},
)
STACKED = gym.envs.registration.EnvSpec("StackedPong", "long_runs:stacked_pong")
WITH_LSTMS = (
    {"HIDDEN_SIZE": 48, "BATCH_SIZE": 40, "BURN_IN": 2, "N_STEP": 4, "BUFFER_ROWS": 16_384}
    | {"WARMUP": 3000, "LEARNING_RATE": 2e-3, "GAMMA": 0.98, "TAU": 0.05}
    | {"FIRST_TEMPERATURE": 0.02}
)
ROBOT_SAC: dict[str, float] = {"N_ENVS": 32, "UPDATE_EVERY": 32, "BATCH_SIZE": 256, "LENGTH": 1}
ROBOT_SAC |= {"BURN_IN": 0, "WARMUP": 4000, "TAU": 0.05}
FOR_HOPPER = {"GAMMA": 0.99, "N_STEP": 5, "LEARNING_RATE": 2e-3, "FIRST_TEMPERATURE": 0.05}
FOR_CHEETAH = {"GAMMA": 0.98, "N_STEP": 3, "LEARNING_RATE": 3e-3, "FIRST_TEMPERATURE": 0.025}
ROBOT_PPO = {
    "HIDDEN_SIZE": 64,
    "N_ENVS": 32,
    "MINIBATCHES": 4,
    "LEARNING_RATE": 1e-3,
    "GAMMA": 0.98,
    "GAE_LAMBDA": 0.9,
    "ENTROPY_WEIGHT": 0,
    "REWARD_SCALE": 0.05,
}
FAR_SIGHTED = {"GAMMA": 0.997, "GAE_LAMBDA": 0.95, "REWARD_SCALE": 0.02}  # against the dive


def robot_sac(name: str, steps: int, constants: dict, *own: str) -> dict[str, Experiment]:
    env, diffs = f"rnnrl/{name}-v0", (FEWER_GAMES, LARGER_HEADS, TRACES, COOLING, *own)
    sac = Experiment("sac.py", env, steps, diffs, ROBOT_SAC | constants)
    control = replace(sac, constants=sac.constants | {"DECAYS": ()})
    lstms = Experiment("sac.py", env, 400_000, (FEWER_GAMES, LARGER_HEADS), WITH_LSTMS)
    return {"sac": sac, "sac-no-memory": control, "sac-lstm": lstms}


def robot_ppo(name: str, steps: int, **constants: float) -> dict[str, Experiment]:
    diffs = (*PPO_DIFFS, FEWER_GAMES, CONTINUOUS)
    return {"ppo": Experiment("ppo.py", f"rnnrl/{name}-v0", steps, diffs, ROBOT_PPO | constants)}


EXPERIMENTS = {
    "maze": {"ppo": MAZE, "ppo-no-memory": MAZE.without_memory()},
    "pong": {
        "ppo": PONG,
        "ppo-no-memory": PONG.without_memory(),
        "ppo-stack": replace(PONG.without_memory(), env=STACKED),
        "drqn": PONG_DRQN,
    },
    "hopper-p": robot_sac("HopperP", 1_200_000, FOR_HOPPER, COSTLY_FALLS)
    | robot_ppo("HopperP", 1_200_000, **FAR_SIGHTED),
    "hopper-v": robot_sac("HopperV", 800_000, FOR_HOPPER, COSTLY_FALLS)
    | robot_ppo("HopperV", 600_000, **FAR_SIGHTED),
    "cheetah-p": robot_sac("CheetahP", 600_000, FOR_CHEETAH, MEAN_OF_TWINS)
    | robot_ppo("CheetahP", 1_200_000),
    "cheetah-v": robot_sac("CheetahV", 600_000, FOR_CHEETAH, MEAN_OF_TWINS, SHORT_EPISODES)
    | robot_ppo("CheetahV", 600_000),
}
PUBLISHED = {  # book/benchmarks.md has the sources
    "maze": {"a public recurrent PPO": 0.9},
    "pong": {"the DRQN paper": 12.1, "nnabla-rl's DRQN": 5.1},
    "hopper-p": {"PPO with a GRU": 1592, "Ni et al.": 2234},
    "hopper-v": {"PPO with a GRU": 438, "Ni et al.": 1003},
    "cheetah-p": {"PPO with a GRU": 1460, "Ni et al.": 2802},
    "cheetah-v": {"PPO with a GRU": 1072, "Ni et al.": 2073},
}


def curves(task: str, folder: Path = HERE / "results") -> dict[str, list]:
    """The stored runs, for `studies.plot_curves`, in the order of `EXPERIMENTS`."""
    groups = studies.groups(folder / task)
    return {name: groups[name] for name in EXPERIMENTS[task] if name in groups}


def load(task: str, name: str, folder: Path = HERE / "results") -> tuple[ModuleType, Any, Any]:
    """The program, its environments, and the agent of the first seed whose weights are there."""
    experiment = EXPERIMENTS[task][name]
    weights = torch.load(min((folder / task).glob(f"{name}-[0-9]*.pt")))
    envs = (program := experiment.program()).make_envs(experiment.env)
    spaces = envs.single_observation_space, envs.single_action_space
    if len(spaces[0].shape) == 3:
        agent = program.pixel_agent(envs)
    else:
        agent = program.Agent(*map(gym.spaces.flatdim, spaces))
    agent.load_state_dict(weights)
    return program, envs, agent


def run(task: str, name: str, seed: int, out: Path, steps: int | None = None) -> None:
    """Train one seed, and record its curve, its final score and its cost. Keep its weights."""
    experiment, curve = EXPERIMENTS[task][name], {}
    program, steps, began = experiment.program(), steps or experiment.steps, time.process_time()
    # A curve of shortened episodes is stored as if they had their full length.
    shortened = SHORT_EPISODES in experiment.diffs
    scale = gym.spec(experiment.env).max_episode_steps / program.EPISODE if shortened else 1

    def note(line: str, **options: Any) -> None:  # in place of the program's `print`
        print(line, **options)
        if progress := re.fullmatch(r"step (\d+): recent return (-?[\d.]+)", line):
            curve[int(progress[1])] = round(scale * float(progress[2]), 2)

    vars(program)["print"] = note
    score, agent, _ = program.train(experiment.env, steps, seed)
    measures = {"return": score, "steps": steps, "CPU minutes": (time.process_time() - began) / 60}
    versions = ", ".join(f"{each} {version(each)}" for each in ("torch", "gymnasium"))
    what = f"{experiment.file} with {experiment.constants}; {versions}"
    studies.record(name, out / task, seed, measures, what, curve)
    weights = agent.state_dict() | {k: v.detach().half() for k, v in agent.named_parameters()}
    torch.save(weights, out / task / f"{name}-{seed}.pt")
    print(f"mean return: {score:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("task", choices=EXPERIMENTS)
    parser.add_argument("agent", help="Such as ppo, or ppo-no-memory.")
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="One or more.")
    parser.add_argument("--steps", type=int, help="Default: as many as the book's runs took.")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="Default: runs.")
    args = parser.parse_args()
    if args.agent not in EXPERIMENTS[args.task]:
        parser.error(f"{args.task} has the agents {', '.join(EXPERIMENTS[args.task])}.")
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)  # checks that take time
    torch.set_flush_denormal(True)  # numbers below 1e-38 become 0; a CPU is slow with them
    for seed in args.seed:
        if seed in (row["seed"] for row in studies.store.read(args.agent, args.out / args.task)):
            print(f"Seed {seed} is in {args.out / args.task} already.")
        else:
            run(args.task, args.agent, seed, args.out, args.steps)


if __name__ == "__main__":
    main()
