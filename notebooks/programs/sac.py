"""Recurrent SAC with stored states and burn-in, in one file. Chapters 6 to 8 explain every line.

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
HIDDEN_SIZE = 32  # H: units of each LSTM
BUFFER_ROWS = 8192  # time steps that replay keeps of each environment
BATCH_SIZE = 48  # B: windows in a batch
LENGTH = 8  # T: learning steps in a window
BURN_IN = 4  # K: steps that are replayed before a window, only to refresh its hidden state
N_STEP = 2  # n: rewards that a target sums before it bootstraps
WARMUP = 1000  # environment steps before the first update
UPDATE_EVERY = 16  # environment steps for each update
LEARNING_RATE = 5e-3  # at the start; it falls to 0 over the run
GAMMA = 0.95  # the discount
TAU = 0.1  # how far the target network moves at each update
FIRST_TEMPERATURE = 0.1  # the weight of entropy at the start; it is then tuned
MAX_GRAD_NORM = 10  # longer gradients are shortened to this
REWARD_SCALE = 0.1  # keeps Q-values small
LAST_ACTION = True  # whether the last action is an input; if not, zeros take its place

Steps = dict[str, Tensor]  # by name; each [B, ...] for one time step, or [T, B, ...] for many


def find_env(name: str) -> str | gym.envs.registration.EnvSpec:
    """An id or `module:id` stays as it is. `module:function` becomes a spec that calls it."""
    sys.path.append(".")  # so that a module in the current folder is found
    module, _, function = name.rpartition(":")
    if module and callable(getattr(importlib.import_module(module), function, None)):
        return gym.envs.registration.EnvSpec(function, entry_point=name)
    return name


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


def make_envs(env_id: str | None) -> gym.vector.VectorEnv:
    mode = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}  # it gives the final rows
    envs = gym.make_vec(env_id or "Pendulum-v1", N_ENVS, "sync", vector_kwargs=mode)
    seen, box = envs.single_observation_space, envs.single_action_space
    is_vector = isinstance(seen, gym.spaces.Box) and len(seen.shape) == 1
    if not is_vector or not isinstance(box, gym.spaces.Box) or not box.is_bounded():
        sys.exit(f"This needs vector observations and bounded Box actions, got {seen} and {box}.")
    if env_id is None:  # hide the pendulum's velocity
        envs = TransformObservation(envs, lambda observations: observations * [1, 1, 0])

    def to_bounds(actions: np.ndarray) -> np.ndarray:  # [B, D], between -1 and 1
        stretched = box.low + (actions.reshape(-1, *box.shape) + 1) / 2 * (box.high - box.low)
        return stretched.clip(box.low, box.high).astype(box.dtype)

    return TransformAction(envs, to_bounds)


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


def squashed_sample(outputs: Tensor, noise: float = 1) -> tuple[Tensor, Tensor]:
    """From means and log deviations [..., 2D] to actions [..., D] and log-probabilities [...]."""
    mean, log_std = outputs.chunk(2, dim=-1)
    std = log_std.clamp(-5, 2).exp()
    raw = mean + std * noise * torch.randn_like(mean)
    log_slope = 2 * (np.log(2) - raw - nn.functional.softplus(-2 * raw))  # log(1 - tanh²)
    return raw.tanh(), (torch.distributions.Normal(mean, std).log_prob(raw) - log_slope).sum(-1)


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    hidden = [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self, observation_size: int, action_size: int, memory: type = Memory) -> None:
        super().__init__()
        self.action_size = action_size  # D
        self.state_size = 4 * HIDDEN_SIZE  # the actor's hidden state, then the critic's
        self.normalizer = Normalizer(observation_size)
        size = observation_size + action_size  # F: the observation, then the last action
        self.actor_memory = memory(size)
        self.critic_memory = memory(size)
        self.actor = mlp(size + HIDDEN_SIZE, 2 * action_size)
        self.critics = nn.ModuleList(mlp(size + HIDDEN_SIZE + action_size, 1) for _ in range(2))
        self.log_temperature = nn.Parameter(torch.tensor(FIRST_TEMPERATURE).log())

    def random_actions(self) -> Tensor:  # [B, D], between -1 and 1
        return 2 * torch.rand(N_ENVS, self.action_size) - 1

    def inputs(self, observations: Tensor, last_actions: Tensor, starts: Tensor) -> Tensor:
        """[B, F]. An episode's first step has no last action."""
        shown = ~starts[:, None] & LAST_ACTION
        return torch.cat([self.normalizer(observations), last_actions * shown], dim=-1)

    def q(self, features: Tensor, actions: Tensor) -> Tensor:
        """Both critics' values [2, T, B]. The judged actions [T, B, D] join after the memory."""
        both = torch.cat([features, actions], dim=-1)
        return torch.stack([critic(both).squeeze(-1) for critic in self.critics])

    def act(self, x: Tensor, state: Tensor, starts: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        actor_state, critic_state = state.chunk(2, dim=-1)
        features, actor_state = self.actor_memory(x[None], actor_state, starts[None])
        _, critic_state = self.critic_memory(x[None], critic_state, starts[None])  # to be stored
        actions, _ = squashed_sample(self.actor(features[0]), noise)  # [B, D]
        return actions, torch.cat([actor_state, critic_state], dim=-1)


def new_agent(envs: gym.vector.VectorEnv, memory: type = Memory) -> Agent:
    observation_size = gym.spaces.flatdim(envs.single_observation_space)
    agent = Agent(observation_size, gym.spaces.flatdim(envs.single_action_space), memory)
    envs.reset(seed=0)
    seen = torch.cat([step_envs(envs, agent.random_actions())[0] for _ in range(200)])
    agent.normalizer.mean, agent.normalizer.variance = seen.mean(0), seen.var(0)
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


def critic_loss(agent: Agent, features: Tensor, taken: Tensor, targets: Tensor) -> Tensor:
    """[T, B], from the critic's features [T, B, F + H], actions [T, B, D] and targets [T, B]."""
    return (agent.q(features, taken) - targets).square().mean(0)  # the mean of the two critics


def actor_loss(agent: Agent, features: Tensor, proposed: Tensor, log_probs: Tensor) -> Tensor:
    """[T, B], from the critic's features, and the actor's actions [T, B, D] and log π [T, B]."""
    agent.critics.requires_grad_(False)  # this loss must train neither the critics
    q = agent.q(features.detach(), proposed).amin(0)  # nor their memory
    agent.critics.requires_grad_(True)
    return agent.log_temperature.detach().exp() * log_probs - q


def temperature_loss(agent: Agent, log_probs: Tensor) -> Tensor:
    """[T, B], from log π [T, B]. It raises the temperature while the entropy is too low."""
    entropy, target_entropy = -log_probs.detach(), -agent.action_size
    return agent.log_temperature * (entropy - target_entropy)


def sac_loss(agent: Agent, target: Agent, batch: Steps) -> Tensor:
    T = len(batch["mask"])
    actor_state, critic_state = batch["state"].chunk(2, dim=-1)
    actor_features = unroll_window(agent.actor_memory, batch, actor_state)  # [T + n, B, F + H]
    proposed, log_probs = squashed_sample(agent.actor(actor_features))  # by today's actor
    features = unroll_window(agent.critic_memory, batch, critic_state)[:T]
    with torch.no_grad():
        target_features = unroll_window(target.critic_memory, batch, critic_state)
        bonus = -agent.log_temperature.exp() * log_probs
        values = target.q(target_features, proposed).amin(0) + bonus  # [T + n, B]
        targets = n_step_targets(batch, values, GAMMA, N_STEP)  # [T, B]
    losses = (
        critic_loss(agent, features, batch["actions"][:T], targets)
        + actor_loss(agent, features, proposed[:T], log_probs[:T])
        + temperature_loss(agent, log_probs[:T])
    )
    return losses[batch["mask"]].mean()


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
        buffer.add(collector.step(noise=1))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        due = (step + N_ENVS) // UPDATE_EVERY - step // UPDATE_EVERY
        for _ in range(due if step >= WARMUP else 0):
            batch = sample(buffer, BATCH_SIZE, LENGTH, BURN_IN, N_STEP)
            update(agent, target, optimizer, sac_loss(agent, target, batch))
        if collector.returns and (step % 4000 < N_ENVS or step + N_ENVS >= steps):
            print(f"step {step}: recent return {np.mean(collector.returns[-20:]):.2f}", flush=True)
    scores = [evaluate(agent, envs, 10**6 + N_ENVS * i) for i in range(4)]
    return float(np.mean(scores)), agent, buffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", help="An id, module:id or module:function. Default: Pendulum.")
    parser.add_argument("--steps", type=int, default=30_000, help="Of all environments together.")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.env = args.env and find_env(args.env)
    torch.set_num_threads(1)  # small networks run fastest on one
    print(f"mean return: {train(args.env, args.steps, args.seed)[0]:.2f}")


if __name__ == "__main__":
    main()
