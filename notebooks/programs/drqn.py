"""DRQN with stored states and burn-in, in one file. Chapters 6, 7 and 11 explain it.

It expects rewards of about 0.1 to 10 in size. For others, change REWARD_SCALE.

After an episode's last step comes a *final row*. It holds the final observation and no real action,
since Gymnasium's NEXT_STEP autoreset spends that step on the reset. `acted` is false there.
"""

import argparse
import copy
import importlib
import sys

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers.vector import TransformAction, TransformObservation
from torch import Tensor, nn

N_ENVS = 16  # environments that run side by side
HIDDEN_SIZE = 32  # H: units of the LSTM
BUFFER_ROWS = 8192  # time steps that replay keeps of each environment
BATCH_SIZE = 64  # B: windows in a batch
LENGTH = 12  # T: learning steps in a window
N_STEP = 8  # n: rewards that a target sums before it bootstraps
WARMUP = 1000  # environment steps before the first update
UPDATE_EVERY = 32  # environment steps for each update
LEARNING_RATE = 2e-3  # at the start; it falls to 0 over the run
GAMMA = 0.99  # the discount
TAU = 0.1  # how far the target network moves at each update
EPSILON = 0.5  # the share of random actions in the end
EXPLORATION = 0.05  # the share of the run over which that falls from 1 to EPSILON
MAX_GRAD_NORM = 10  # longer gradients are shortened to this
REWARD_SCALE = 0.1  # keeps Q-values small
LAST_ACTION = True  # whether the last action is an input; if not, zeros take its place

Steps = dict[str, Tensor]  # by name; each [B, ...] for one time step, or [T, B, ...] for many


BURN_IN = 4  # K: steps that are replayed before a window, only to refresh its hidden state


def find_env(name: str) -> str | gym.envs.registration.EnvSpec:
    """An id or `module:id` stays as it is. `module:function` becomes a spec that calls it."""
    sys.path.append(".")  # so that a module in the current folder is found
    module, _, function = name.rpartition(":")
    if module and callable(getattr(importlib.import_module(module), function, None)):
        return gym.envs.registration.EnvSpec(function, entry_point=name)
    return name


def make_envs(env_id: str | None) -> gym.vector.VectorEnv:
    mode = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}  # it gives the final rows
    envs = gym.make_vec(env_id or "CartPole-v1", N_ENVS, "sync", vector_kwargs=mode)
    seen, choices = envs.single_observation_space, envs.single_action_space
    is_vector = isinstance(seen, gym.spaces.Box) and len(seen.shape) == 1
    is_picture = seen.dtype == np.uint8 and len(shape := seen.shape or ()) == 3 and shape[-1] <= 4
    if not (is_vector or is_picture) or not isinstance(choices, gym.spaces.Discrete):
        needs = "vectors or uint8 pictures [height, width, channels], and Discrete actions"
        sys.exit(f"This needs {needs}, got {seen} and {choices}.")
    if env_id is None:  # hide CartPole's two velocities
        envs = TransformObservation(envs, lambda observations: observations * [1, 0, 1, 0])
    return TransformAction(envs, lambda actions: actions + choices.start)


def checked(values: np.ndarray) -> Tensor:
    if not np.isfinite(values).all():
        sys.exit("The environment gave NaN or infinity. Look for a division by zero in it.")
    return torch.tensor(values, dtype=torch.float64)  # float32 would round 5,400,000.1 away


def step_envs(envs: gym.vector.VectorEnv, actions: Tensor) -> tuple[Tensor, ...]:
    """Observations [B, ...], then rewards, terminated, truncated and scores [B].

    A score is the return that the task itself reports for an episode, or NaN if it reports none.
    """
    observations, rewards, *endings, info = envs.step(actions.numpy())
    if (largest := abs(rewards).max()) * REWARD_SCALE > 100:
        sys.exit(f"A reward of size {largest:g} is too large to learn from. Lower REWARD_SCALE.")
    scores = np.full(len(rewards), np.nan)
    if "r" in info.get("episode", {}):
        scores = np.where(info["_episode"], info["episode"]["r"], np.nan)
    return checked(observations), checked(rewards).float(), *map(torch.tensor, [*endings, scores])


def masked_loop(lstm: nn.LSTM, inputs: Tensor, state: tuple, starts: Tensor) -> tuple:
    (h, c), outputs = state, []  # h, c: [layers, B, H]
    for x, start in zip(inputs, starts):  # x: [B, F], start: [B]
        h = torch.where(start[:, None], 0, h)  # clear first,
        c = torch.where(start[:, None], 0, c)
        output, (h, c) = lstm(x[None], (h, c))  # then step
        outputs.append(output)
    return torch.cat(outputs), (h, c)  # [T, B, H], and the state after the last step


class Memory(nn.Module):
    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, HIDDEN_SIZE)
        keep = torch.logspace(-3, 5, HIDDEN_SIZE, base=2).log()  # time scales of 1 to 33 steps
        biases = [-keep, keep, 0 * keep, 0 * keep]  # input gate, forget gate, candidate, output
        self.lstm.bias_ih_l0 = nn.Parameter(torch.cat(biases))
        self.lstm.weight_ih_l0 = nn.Linear(input_size, 4 * HIDDEN_SIZE).weight  # scaled to F

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """From [T, B, F], [B, 2H] and [T, B] to features [T, B, F + H] and the next state."""
        h, c = state[None].chunk(2, dim=-1)  # each [1, B, H]
        outputs, (h, c) = masked_loop(self.lstm, inputs, (h, c), starts)
        return torch.cat([inputs, outputs], dim=-1), torch.cat([h[0], c[0]], dim=-1)


class Normalizer(nn.Module):
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def forward(self, observations: Tensor) -> Tensor:  # [B, size]
        deviation, size = self.variance.sqrt(), self.mean.abs()
        constant = deviation <= 1e-12 * size  # when measured, it moved by no more than rounding
        scale = torch.where(constant, size.clamp(min=1), deviation)
        return ((observations - self.mean) / scale).asinh().float()


class Agent(nn.Module):
    def __init__(self, observation_size: int, n_actions: int, memory: type = Memory) -> None:
        super().__init__()
        self.n_actions = n_actions
        self.state_size = 2 * HIDDEN_SIZE
        self.normalizer = Normalizer(observation_size)
        self.memory = memory(observation_size + n_actions)  # F: the observation and last action
        size = observation_size + n_actions + HIDDEN_SIZE
        self.head = nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, n_actions))

    def random_actions(self) -> Tensor:  # [B]
        return torch.randint(self.n_actions, (N_ENVS,))

    def inputs(self, observations: Tensor, last_actions: Tensor, starts: Tensor) -> Tensor:
        """[B, F]. An episode's first step has no last action."""
        one_hots = nn.functional.one_hot(last_actions, self.n_actions)
        shown = ~starts[:, None] & LAST_ACTION
        return torch.cat([self.normalizer(observations), one_hots * shown], dim=-1)

    def act(self, x: Tensor, state: Tensor, starts: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """Actions [B] for one step of inputs [B, F], each random with probability `noise`."""
        features, state = self.memory(x[None], state, starts[None])
        best = self.head(features[0]).argmax(dim=-1)
        return torch.where(torch.rand(N_ENVS) < noise, self.random_actions(), best), state


def new_agent(envs: gym.vector.VectorEnv, memory: type = Memory) -> Agent:
    if len(envs.single_observation_space.shape or ()) == 3:
        return pixel_agent(envs, memory)  # chapter 11
    observation_size = gym.spaces.flatdim(envs.single_observation_space)
    agent = Agent(observation_size, gym.spaces.flatdim(envs.single_action_space), memory)
    envs.reset(seed=0)
    seen = torch.cat([step_envs(envs, agent.random_actions())[0] for _ in range(200)])
    agent.normalizer.mean, agent.normalizer.variance = seen.mean(0), seen.var(0)
    return agent


def whitening_matrix(covariance: Tensor, floor: float = 0.5) -> Tensor:  # [F, F] to [F, F]
    variances, directions = torch.linalg.eigh(covariance)  # each column is one direction
    return directions / (variances + floor**2).sqrt() @ directions.T


CELLS = 14  # a picture is shrunk to CELLS x CELLS


def shrink(pictures: Tensor) -> Tensor:
    """From [B, height, width, channels] to [B, channels * CELLS * CELLS]."""
    planes = pictures.movedim(-1, 1).float()
    small = nn.functional.interpolate(planes, (CELLS, CELLS), mode="bilinear", antialias=True)
    return small.flatten(1)


class Whitener(nn.Module):
    mean: Tensor
    matrix: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("matrix", torch.zeros(size, size))
        self.sums, self.products = self.mean.double(), self.matrix.double()
        self.count, self.due = 0, 3000.0  # pictures seen, and when to measure next

    def update(self, pictures: Tensor) -> None:  # [B, height, width, channels]
        cells = shrink(pictures).double()
        self.count += len(cells)
        self.sums += cells.sum(0)
        self.products.addmm_(cells.T, cells)
        if self.count >= self.due:
            mean = self.sums / self.count
            self.mean.copy_(mean)
            self.matrix.copy_(whitening_matrix(self.products / self.count - mean.outer(mean)))
            self.due = 1.05 * self.count

    def forward(self, pictures: Tensor) -> Tensor:  # [B, height, width, channels] to [B, size]
        return ((shrink(pictures) - self.mean) @ self.matrix).asinh()


def pixel_agent(envs: gym.vector.VectorEnv, *options: type) -> Agent:
    n_actions = gym.spaces.flatdim(envs.single_action_space)
    size = envs.reset(seed=0)[0].shape[-1] * CELLS**2
    agent, whitener = Agent(size, n_actions, *options), Whitener(size)
    while not whitener.matrix.any():  # play at random until it has measured once
        whitener.update(step_envs(envs, torch.randint(n_actions, (N_ENVS,)))[0])
    agent.add_module("normalizer", whitener)
    return agent


class Collector:
    """Plays the environments, and carries what must outlive a time step."""

    def __init__(self, envs: gym.vector.VectorEnv, agent: Agent, seed: int) -> None:
        self.envs, self.agent = envs, agent
        self.observations = checked(envs.reset(seed=seed)[0])
        self.last_actions = agent.random_actions()  # any will do: a first step ignores them
        self.state = torch.zeros(N_ENVS, agent.state_size)
        self.starts = torch.ones(N_ENVS, dtype=torch.bool)
        self.acted = torch.ones(N_ENVS, dtype=torch.bool)
        self.totals = torch.zeros(N_ENVS)  # the rewards so far in each episode
        self.returns: list[float] = []  # of the finished episodes

    @torch.no_grad()
    def step(self, noise: float) -> Steps:
        inputs = self.agent.inputs(self.observations, self.last_actions, self.starts)
        row = dict(inputs=inputs, state=self.state, starts=self.starts, acted=self.acted)
        actions, self.state = self.agent.act(inputs, self.state, self.starts, noise)
        self.observations, rewards, terminated, truncated, scores = step_envs(self.envs, actions)

        self.last_actions = actions
        self.totals = torch.where(self.starts, 0, self.totals) + rewards
        self.totals = torch.where(scores.isnan(), self.totals, scores)  # the task's own, if any
        self.returns += self.totals[terminated | truncated].tolist()
        self.starts = ~self.acted  # an episode starts after a final row,
        self.acted = ~(terminated | truncated)  # and a final row follows an ending
        return dict(row, actions=actions, rewards=rewards, terminated=terminated)


class ReplayBuffer:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.written = capacity, 0
        self.rings: Steps = {}  # each [capacity, N_ENVS, ...]: a column for each environment

    def add(self, row: Steps) -> None:
        for name, values in row.items():
            if name not in self.rings:
                self.rings[name] = values.new_zeros(self.capacity, *values.shape)
            self.rings[name][self.written % self.capacity] = values
        self.written += 1

    def read(self, rows: Tensor, columns: Tensor) -> Steps:
        """The steps at `rows` [T, B] of `columns` [B]. Rows count from the start of the run."""
        steps = {name: ring[rows % self.capacity, columns] for name, ring in self.rings.items()}
        # What the newest row's action led to is not stored yet, and later rows do not exist.
        steps["acted"] &= rows < self.written - 1
        return steps


def draw_windows(buffer: ReplayBuffer, count: int, length: int, spare: int) -> tuple[Tensor, ...]:
    """First rows [B], columns [B] and a mask [T, B]. Every stored step is equally likely."""
    overwritten = buffer.written - buffer.capacity
    lowest = overwritten + spare if overwritten > 0 else 0  # the oldest row to learn from
    begin = torch.randint(lowest - length + 1, buffer.written - 1, (count,))  # may overhang
    first = begin.clamp(min=lowest)
    columns = torch.randint(buffer.rings["acted"].shape[1], (count,))
    rows = first + torch.arange(length)[:, None]
    return first, columns, (rows < begin + length) & buffer.read(rows, columns)["acted"]


def sample(buffer: ReplayBuffer, count: int, length: int, burn_in: int, n_step: int) -> Steps:
    """Windows of T learning rows and n bootstrap rows, each after K burn-in rows."""
    first, columns, mask = draw_windows(buffer, count, length, spare=burn_in)
    # Rows before row 0 hold junk. That is harmless: row 0 is a start, which clears the state.
    steps = buffer.read(first + torch.arange(-burn_in, length + n_step)[:, None], columns)
    batch = {name: values[burn_in:] for name, values in steps.items()}  # each [T + n, B, ...]
    batch["burn_inputs"] = steps["inputs"][:burn_in]  # [K, B, F]
    batch["burn_starts"] = steps["starts"][:burn_in]  # [K, B]
    return dict(batch, mask=mask, state=steps["state"][0])  # what went into the first burn-in row


def n_step_targets(batch: Steps, values: Tensor, gamma: float, n: int) -> Tensor:
    """From the `values` [T + n, B] of all rows to the targets [T, B] of the learning rows."""
    rewards, targets = REWARD_SCALE * batch["rewards"], values
    for _ in range(n):
        left = len(targets) - 1
        ahead = rewards[:left] + gamma * torch.where(batch["terminated"][:left], 0, targets[1:])
        targets = torch.where(batch["acted"][:left], ahead, values[:left])
    return targets


def unroll_window(memory: Memory, batch: Steps, state: Tensor) -> Tensor:
    """Burn in from `state` [B, 2H], then return the other rows' features [T + n, B, F + H]."""
    if len(batch["burn_inputs"]):
        with torch.no_grad():
            _, state = memory(batch["burn_inputs"], state, batch["burn_starts"])
    return memory(batch["inputs"], state, batch["starts"])[0]


def td_loss(q: Tensor, target_q: Tensor, batch: Steps) -> Tensor:
    """From the online and the target network's Q-values, each [T + n, B, actions]."""
    T = len(batch["mask"])
    with torch.no_grad():  # double Q-learning: one network picks the action, the other values it
        values = target_q.gather(-1, q.argmax(dim=-1, keepdim=True)).squeeze(-1)  # [T + n, B]
        targets = n_step_targets(batch, values, GAMMA, N_STEP)  # [T, B]
    taken = q[:T].gather(-1, batch["actions"][:T, :, None]).squeeze(-1)  # [T, B]
    return nn.functional.huber_loss(taken, targets, reduction="none")[batch["mask"]].mean()


def drqn_loss(agent: Agent, target: Agent, batch: Steps) -> Tensor:
    q = agent.head(unroll_window(agent.memory, batch, batch["state"]))
    with torch.no_grad():  # the target network reads the whole window too, with its own weights
        target_q = target.head(unroll_window(target.memory, batch, batch["state"]))
    return td_loss(q, target_q, batch)


def update(agent: Agent, target: Agent, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    if not nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRAD_NORM).isfinite():
        sys.exit("The gradient is NaN or infinite. Lower LEARNING_RATE, or check the loss.")
    optimizer.step()
    for following, leading in zip(target.parameters(), agent.parameters()):
        following.data += TAU * (leading.data - following.data)


def evaluate(agent: Agent, envs: gym.vector.VectorEnv, seed: int) -> float:
    """The mean return of one greedy episode in each environment, of at most 10,000 steps."""
    collector = Collector(envs, agent, seed)
    returns, playing = torch.zeros(N_ENVS), torch.ones(N_ENVS, dtype=torch.bool)
    for _ in range(10_000):
        collector.step(noise=0)
        returns = torch.where(playing, collector.totals, returns)
        playing &= collector.acted
        if not playing.any():
            break
    return returns.mean().item()


def check_settings() -> None:
    if N_STEP < 1 or WARMUP < N_ENVS:
        sys.exit("N_STEP must be at least 1, and WARMUP at least N_ENVS.")
    if BUFFER_ROWS <= BURN_IN + LENGTH + N_STEP:
        sys.exit("BUFFER_ROWS must be more than one window: BURN_IN + LENGTH + N_STEP.")


def train(
    env_id: str | None, steps: int, seed: int, memory: type = Memory
) -> tuple[float, Agent, ReplayBuffer]:
    """Returns the trained agent's mean return, the agent, and its buffer."""
    check_settings()
    torch.manual_seed(seed)
    envs = make_envs(env_id)
    agent = new_agent(envs, memory)
    target = copy.deepcopy(agent)
    optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE, eps=1e-5)
    collector, buffer = Collector(envs, agent, seed * N_ENVS), ReplayBuffer(BUFFER_ROWS)
    for step in range(0, steps, N_ENVS):
        falling = 1 - (1 - EPSILON) * step / max(EXPLORATION * steps, 1)
        buffer.add(collector.step(noise=max(EPSILON, falling)))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        due = (step + N_ENVS) // UPDATE_EVERY - step // UPDATE_EVERY
        for _ in range(due if step >= WARMUP else 0):
            batch = sample(buffer, BATCH_SIZE, LENGTH, BURN_IN, N_STEP)
            update(agent, target, optimizer, drqn_loss(agent, target, batch))
        if collector.returns and (step % 12_000 < N_ENVS or step + N_ENVS >= steps):
            print(f"step {step}: recent return {np.mean(collector.returns[-20:]):.2f}", flush=True)
    scores = [evaluate(agent, envs, 10**6 + N_ENVS * i) for i in range(4)]
    return float(np.mean(scores)), agent, buffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", help="An id, module:id or module:function. Default: CartPole.")
    parser.add_argument("--steps", type=int, default=100_000, help="Of all environments together.")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.env = args.env and find_env(args.env)
    torch.set_num_threads(1)  # small networks run fastest on one
    print(f"mean return: {train(args.env, args.steps, args.seed)[0]:.2f}")


if __name__ == "__main__":
    main()
