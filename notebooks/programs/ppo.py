"""Recurrent PPO in one file. Chapters 4 and 11 of the book explain every line.

It expects rewards of about 0.1 to 10 in size. For others, change REWARD_SCALE.

After an episode's last step comes a *final row*. It holds the final observation and no real action,
since Gymnasium's NEXT_STEP autoreset spends that step on the reset. `acted` is false there.
"""

import argparse
import importlib
import sys

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers.vector import TransformAction, TransformObservation
from torch import Tensor, nn
from torch.distributions import Categorical

N_ENVS = 16  # B: environments that run side by side
ROLLOUT_LENGTH = 32  # T: steps of each between updates, and so how far back the gradient goes
HIDDEN_SIZE = 32  # H: units of the LSTM
EPOCHS = 4  # passes over each rollout
MINIBATCHES = 2  # gradient steps in each pass; at most one for each environment
LEARNING_RATE = 3e-3  # at the start; it falls to 0 over the run
GAMMA = 0.99  # the discount
GAE_LAMBDA = 0.95  # higher trusts the rewards more, and the critic less
CLIP_RANGE = 0.2  # how far a probability ratio may move from 1
VALUE_WEIGHT = 0.25  # of the critic's error in the loss
ENTROPY_WEIGHT = 0.01  # of the bonus for staying random
MAX_GRAD_NORM = 0.5  # longer gradients are shortened to this
REWARD_SCALE = 0.1  # keeps values small, so that the critic's loss does not swamp the actor's
LAST_ACTION = True  # whether the agent is shown its last action, or zeros in its place

Steps = dict[str, Tensor]  # by name; each [B, ...] for one time step, or [T, B, ...] for many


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


def find_env(name: str) -> str | gym.envs.registration.EnvSpec:
    """An id or `module:id` stays as it is. `module:function` becomes a spec that calls it."""
    sys.path.append(".")  # so that a module in the current folder is found
    module, _, function = name.rpartition(":")
    if module and callable(getattr(importlib.import_module(module), function, None)):
        return gym.envs.registration.EnvSpec(function, entry_point=name)
    return name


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
        """From [T, B, F], [B, 2H] and [T, B] to features [T, B, ...] and the next state."""
        h, c = state[None].chunk(2, dim=-1)  # each [1, B, H]
        outputs, (h, c) = masked_loop(self.lstm, inputs, (h, c), starts)
        return torch.cat([inputs, outputs], dim=-1), torch.cat([h[0], c[0]], dim=-1)


class Normalizer(nn.Module):
    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.tensor(0))

    def update(self, observations: Tensor) -> None:  # [B, size]
        self.count += len(observations)
        share, shift = len(observations) / self.count.item(), observations.mean(0) - self.mean
        self.mean += share * shift
        self.variance *= 1 - share
        self.variance += share * (observations.var(0, correction=0) + (1 - share) * shift**2)

    def forward(self, observations: Tensor) -> Tensor:  # [B, size]
        deviation, size = self.variance.sqrt(), self.mean.abs()
        constant = deviation <= 1e-12 * size  # so far, it has moved by no more than rounding
        deviation = torch.where(constant, size.clamp(min=1), deviation)
        return ((observations - self.mean) / deviation).clamp(-10, 10).float()


class Agent(nn.Module):
    def __init__(self, observation_size: int, n_actions: int) -> None:
        super().__init__()
        self.normalizer = Normalizer(observation_size)
        self.memory = Memory(observation_size + n_actions)  # F: the observation and last action
        size = observation_size + n_actions + HIDDEN_SIZE
        self.actor = nn.Sequential(nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, n_actions))
        self.critic = nn.Sequential(nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, 1))

    def forward(
        self, x: Tensor, state: Tensor, starts: Tensor
    ) -> tuple[Categorical, Tensor, Tensor]:
        features, state = self.memory(x, state, starts)
        values = self.critic(features).squeeze(-1)  # [T, B]
        return Categorical(logits=self.actor(features)), values, state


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

    def __init__(self, envs: gym.vector.VectorEnv, seed: int) -> None:
        self.envs = envs
        self.observations = checked(envs.reset(seed=seed)[0])
        self.last_actions = torch.zeros(N_ENVS, gym.spaces.flatdim(envs.single_action_space))
        self.state = torch.zeros(N_ENVS, 2 * HIDDEN_SIZE)
        self.starts = torch.ones(N_ENVS, dtype=torch.bool)
        self.acted = torch.ones(N_ENVS, dtype=torch.bool)
        self.totals = torch.zeros(N_ENVS)  # the rewards so far in each episode
        self.returns: list[float] = []  # of the finished episodes

    def inputs(self, agent: Agent) -> Tensor:  # [B, F]
        last_actions = self.last_actions * ~self.starts[:, None]  # a first step has none
        return torch.cat([agent.normalizer(self.observations), LAST_ACTION * last_actions], dim=-1)

    @torch.no_grad()
    def step(self, agent: Agent, greedy: bool = False) -> Steps:
        inputs = self.inputs(agent)
        row = dict(inputs=inputs, state=self.state, starts=self.starts, acted=self.acted)
        policy, values, self.state = agent(inputs[None], self.state, self.starts[None])
        actions = (policy.mode if greedy else policy.sample())[0]  # [B]
        row.update(actions=actions, log_probs=policy.log_prob(actions)[0], values=values[0])

        self.observations, rewards, terminated, truncated, scores = step_envs(self.envs, actions)
        row.update(rewards=rewards, terminated=terminated, truncated=truncated)
        if not greedy:  # evaluation must not change the agent
            agent.normalizer.update(self.observations)

        self.last_actions = nn.functional.one_hot(actions, self.last_actions.shape[1])
        self.totals = torch.where(self.starts, 0, self.totals) + rewards
        self.totals = torch.where(scores.isnan(), self.totals, scores)
        self.returns += self.totals[terminated | truncated].tolist()
        self.starts = ~self.acted  # an episode starts after a final row,
        self.acted = ~(terminated | truncated)  # and a final row follows an ending
        return row


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    errors = rewards + gamma * torch.where(terminated, 0, next_values) - values  # all [T, B]
    advantages, following = torch.zeros_like(errors), torch.zeros_like(errors[0])
    for t in reversed(range(len(errors))):
        following = torch.where(terminated[t] | truncated[t], 0, following)
        advantages[t] = following = errors[t] + gamma * lam * following
    return advantages


@torch.no_grad()
def collect_rollout(collector: "Collector", agent: "Agent") -> Steps:
    rows = [collector.step(agent) for _ in range(ROLLOUT_LENGTH)]
    rollout = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}  # [T, B, ...]
    # Value the row after the last, and drop the state that comes out of this extra call.
    inputs = collector.inputs(agent)
    _, last_values, _ = agent(inputs[None], collector.state, collector.starts[None])
    rewards, values = REWARD_SCALE * rollout["rewards"], rollout["values"]
    next_values = torch.cat([values[1:], last_values])
    terminated, truncated = rollout["terminated"], rollout["truncated"]
    advantages = gae(rewards, values, next_values, terminated, truncated, GAMMA, GAE_LAMBDA)
    return {**rollout, "advantages": advantages, "returns": advantages + values}


def ppo_loss(agent: "Agent", batch: Steps) -> Tensor:
    policy, values, _ = agent(batch["inputs"], batch["state"][0], batch["starts"])
    ratio = (policy.log_prob(batch["actions"]) - batch["log_probs"]).exp()  # [T, B]
    clipped = ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
    surrogate = torch.min(ratio * batch["advantages"], clipped * batch["advantages"])
    value_error = (values - batch["returns"]).square()
    losses = -surrogate + VALUE_WEIGHT * value_error - ENTROPY_WEIGHT * policy.entropy()
    return losses[batch["acted"]].mean()


def update(agent: "Agent", optimizer: torch.optim.Optimizer, rollout: Steps) -> None:
    for _ in range(EPOCHS):
        for columns in torch.randperm(N_ENVS).tensor_split(min(MINIBATCHES, N_ENVS)):
            batch = {name: tensor[:, columns] for name, tensor in rollout.items()}
            optimizer.zero_grad()
            ppo_loss(agent, batch).backward()
            if not nn.utils.clip_grad_norm_(agent.parameters(), MAX_GRAD_NORM).isfinite():
                sys.exit("The gradient is NaN or infinite. Lower LEARNING_RATE, or check the loss.")
            optimizer.step()


def evaluate(agent: Agent, envs: gym.vector.VectorEnv, seed: int) -> float:
    """The mean return of one greedy episode in each environment, of at most 10,000 steps."""
    collector = Collector(envs, seed)
    returns, playing = torch.zeros(N_ENVS), torch.ones(N_ENVS, dtype=torch.bool)
    for _ in range(10_000):
        collector.step(agent, greedy=True)
        returns = torch.where(playing, collector.totals, returns)
        playing &= collector.acted
        if not playing.any():
            break
    return returns.mean().item()


def train(env_id: str | None, steps: int, seed: int) -> tuple[float, Agent, dict[str, list]]:
    """Returns the trained agent's mean return, the agent, and the learning curve."""
    torch.manual_seed(seed)
    envs = make_envs(env_id)
    spaces = envs.single_observation_space, envs.single_action_space
    is_picture = len(spaces[0].shape or ()) == 3
    agent = pixel_agent(envs) if is_picture else Agent(*map(gym.spaces.flatdim, spaces))
    optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE, eps=1e-5)
    collector = Collector(envs, seed * N_ENVS)
    curve: dict[str, list] = {"step": [], "return": []}
    for count, step in enumerate(range(0, steps, ROLLOUT_LENGTH * N_ENVS)):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        update(agent, optimizer, collect_rollout(collector, agent))
        curve["step"].append(step)
        curve["return"].append(np.mean(collector.returns[-20:] or np.nan))
        if count % 20 == 0:
            print(f"step {step}: recent return {curve['return'][-1]:.2f}", flush=True)
    scores = [evaluate(agent, envs, 10**6 + N_ENVS * i) for i in range(4)]
    return float(np.mean(scores)), agent, curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", help="An id, module:id or module:function. Default: CartPole.")
    parser.add_argument("--steps", type=int, default=150_000, help="Of all environments together.")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.env = args.env and find_env(args.env)
    torch.set_num_threads(1)  # small networks run fastest on one
    print(f"mean return: {train(args.env, args.steps, args.seed)[0]:.2f}")


if __name__ == "__main__":
    main()
