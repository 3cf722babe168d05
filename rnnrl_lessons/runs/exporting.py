"""Write one greedy step of an agent as an ONNX file, which runs without PyTorch."""

import copy
import importlib.util
import logging
import warnings
from functools import reduce
from operator import getitem, methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rnnrl_lessons.agents import Agent
from rnnrl_lessons.envs.spaces import choices_of
from rnnrl_lessons.inputs import CLIP
from rnnrl_lessons.support.files import full_path, write_atomically
from rnnrl_lessons.support.seeding import seeded

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_CHECKED_EPISODES = (12, 5)  # their lengths


def export(agent: Agent, path: str | Path) -> None:
    """Write one greedy step as ONNX, after checking that it plays as `agent.player()` does.

    Every tensor has a first axis of any size, for a batch of environments. The inputs are:

    - `observation`, raw. A Dict or Tuple has an input for each part, such as `observation.cue`.
      A Text or OneOf part goes in as `gymnasium.spaces.flatten` gives it.
    - `state`: zeros at an episode's start, and afterwards the last `next_state`.
    - `reward`, what the last action earned, if the agent was trained with `previous_reward`.
    - `action_mask`, bool, if it was trained with masks.

    The outputs are `action`, as the environment takes it, and `next_state`.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"export takes an agent, such as rl.load(path). Got {agent!r}.")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ValueError("Exporting needs `pip install onnx onnxscript onnxruntime`.")
    if (file := full_path(path)).is_dir() or file.suffix == ".pt":
        raise FileExistsError(f"{path} names a folder or a saved agent. Try policy.onnx.")
    device, log = agent.device, logging.getLogger("torch.onnx")
    level, modes = log.level, {module: module.training for module in agent.modules()}
    try:
        log.setLevel(logging.ERROR)  # the exporter is talkative
        with seeded(0, torch.device("cpu")), warnings.catch_warnings(action="ignore"):
            model = _traced(step := _OneStep(agent.cpu()).eval())
            _check(step, model)
    finally:
        log.setLevel(level)
        agent.to(device)
        for module, training in modes.items():
            module.training = training
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, methodcaller("write", model))


class _OneStep(nn.Module):
    """`Player.act` in torch. The state is the memory's, the last action, and 1 once begun."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent, inputs = agent, agent.inputs
        self.sizes = [agent.trunks["actor"].state_size, inputs.last_action_size]
        self.names = [".".join(["observation", *map(str, p)]) for p, _ in agent.observations.leaves]
        if twice := [name for name in self.names if self.names.count(name) > 1]:
            raise ValueError(f"Two parts would both be the input {twice[0]!r}. Rename one's key.")
        self.names.append("state")
        if inputs.previous_reward:
            self.names.append("reward")
        if agent.packer.mask_key:
            self.names.append("action_mask")

    def forward(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        agent, inputs, given = self.agent, self.agent.inputs, dict(zip(self.names, tensors))
        (S, A), state = self.sizes, given["state"]
        memory, last_action, begun = state[:, :S], state[:, S : S + A], state[:, -1:] > 0
        leaves = [leaf for _, leaf in agent.observations.leaves]
        shift, scale = torch.tensor(inputs.shift), torch.tensor(inputs.scale)
        columns = [_flattened(*each).to(shift.dtype) for each in zip(tensors, leaves)]
        flat = torch.cat(columns, dim=1)
        parts = [whiten(flat[:, at]) for at, whiten in inputs.whiteners]
        if inputs.normalize:
            flat = ((flat - shift) * scale).float().clamp(-CLIP, CLIP)
        parts += [flat[:, inputs.rest].float(), last_action]
        if inputs.previous_reward:
            reward = given["reward"][:, None]
            parts.append(torch.where(begun, reward.sign() * reward.abs().log1p(), 0))
        parts.append(state.new_zeros(state.shape[0], agent.packer.critic_size))
        if "action_mask" in given:
            parts.append(1 - self._allowed(given["action_mask"].float()))
        x = torch.cat([part for part in parts if part.shape[1]], dim=1)
        action, memory = agent.act(x, memory, ~begun[:, 0], greedy=True)
        for_env, encoded = self._translated(action)
        after = [memory, encoded[:, :A], torch.ones_like(state[:, -1:])]
        return for_env, torch.cat([part for part in after if part.shape[1]], dim=1)

    def _allowed(self, mask: Tensor) -> Tensor:
        actions = self.agent.actions
        if len(actions.parts) == len(actions.choices):
            return mask
        each = mask.split(actions.parts.tolist(), dim=1)
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).flatten(1), each)

    def _translated(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """What `Actions.to_env` and `Actions.encode` give."""
        actions = self.agent.actions
        if actions.discrete:
            values = action.reshape(-1, len(actions.choices))
            encoded = _one_hot(values, actions.choices)
            if len(actions.parts) > len(actions.choices):
                table = np.stack(np.unravel_index(np.arange(actions.size), actions.parts), axis=-1)
                values = torch.tensor(table)[action]
            values = values + torch.tensor(actions.start)
        else:
            encoded = action.clamp(-1, 1) if actions.bounded else action
            bounds = (actions.low, actions.high, actions.middle, actions.half)
            wide = np.result_type(actions.low, np.float32)
            low, high, middle, half = (torch.tensor(each.astype(wide)) for each in bounds)
            values = (middle + half * action).maximum(low).minimum(high)
        dtype = torch.from_numpy(np.zeros(0, actions.space.dtype)).dtype
        return values.to(dtype).reshape(-1, *actions.space.shape), encoded


def _flattened(values: Tensor, leaf: Any) -> Tensor:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts, start = choices_of(leaf)
        return _one_hot(
            values.long().reshape(-1, len(counts)) - torch.tensor(start), counts.tolist()
        )
    return values.reshape(-1, spaces.flatdim(leaf))


def _one_hot(indices: Tensor, counts: list[int]) -> Tensor:
    parts = [indices[:, i, None] == torch.arange(count) for i, count in enumerate(counts)]
    return torch.cat([part.float() for part in parts], dim=1)


def _made_up_step(step: _OneStep, seed: int) -> tuple[tuple, dict[str, np.ndarray]]:
    """Arguments for `Player.act`, and the same as the file's inputs, with a fresh state."""
    agent, rng = step.agent, np.random.default_rng(seed)
    space, moments = copy.deepcopy(agent.observations.space), agent.inputs.moments
    space.seed(seed)
    # Boxes take values like those of training, and now and then one far enough out to be clipped.
    spread = np.where(rng.random(len(moments.mean)) < 0.1, 2 * CLIP, 1)
    usual = moments.mean + moments.variance**0.5 * spread * rng.normal(size=len(spread))
    observation, arrays = _unflattened(space, usual), list[np.ndarray]()
    for path, leaf in agent.observations.leaves:
        value = reduce(getitem, path, observation)
        if isinstance(leaf, _ARRAYS):
            arrays.append(np.asarray(value, leaf.dtype))
        else:
            arrays.append(np.asarray(spaces.flatten(leaf, value), np.float32))
    arrays.append(np.zeros(sum(step.sizes) + 1, np.float32))
    reward, mask = np.float32(rng.normal()), None
    if agent.inputs.previous_reward:
        arrays.append(np.asarray(reward))
    if agent.packer.mask_key:
        draws = [rng.permutation(count) <= rng.integers(count) for count in agent.actions.parts]
        arrays.append(mask := np.concatenate(draws))
    return (observation, reward, mask), {n: array[None] for n, array in zip(step.names, arrays)}


def _unflattened(space: Any, flat: np.ndarray) -> Any:
    """A member of `space` whose Boxes hold the numbers in `flat`. Its other parts are random."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
        pieces = np.split(flat, np.cumsum([spaces.flatdim(part) for part in parts.values()])[:-1])
        return {key: _unflattened(part, x) for (key, part), x in zip(parts.items(), pieces)}
    return spaces.unflatten(space, flat) if isinstance(space, spaces.Box) else space.sample()


def _traced(step: _OneStep) -> bytes:
    # torch takes an axis of size 1 to be fixed, so the example has more columns.
    example = tuple(torch.tensor(x.repeat(7, 0)) for x in _made_up_step(step, 0)[1].values())
    names: dict[str, Any] = {"input_names": step.names, "output_names": ["action", "next_state"]}
    names["dynamic_shapes"] = (tuple({0: "batch"} for _ in example),)
    try:
        program: Any = torch.onnx.export(step, example, dynamo=True, verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        raise ValueError(
            "torch cannot turn this agent into ONNX. An encoder or memory of your own must use "
            f"only torch's operations, and not branch on a tensor's value. {error.__cause__}"
        ) from error
    model = program.model_proto
    for node in model.graph.node:  # each holds a traceback, with the paths of this computer
        del node.metadata_props[:]
    return model.SerializeToString()


def _check(step: _OneStep, model: bytes) -> None:
    """Over two episodes, since one cannot show a faulty reset."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    player, box = step.agent.player(), not step.agent.actions.discrete
    leeway = 2e-3 * abs(step.agent.actions.half).max() if box else 0
    for episode, length in enumerate(_CHECKED_EPISODES):
        player.reset()
        carried: dict[str, np.ndarray] = {}
        for t in range(length):
            arguments, given = _made_up_step(step, seed=100 * episode + t)
            expected = player.act(*arguments)
            action, carried["state"] = session.run(None, given | carried)
            memory = carried["state"][:, : step.sizes[0]]
            same_state = np.allclose(memory, player.state, rtol=1e-3, atol=1e-3)
            if not (same_state and np.allclose(action[0], expected, rtol=0, atol=leeway)):
                raise ValueError(
                    f"At step {t}, the exported {'action' if same_state else 'state'} differs from "
                    "the player's, so nothing was written. Look for a part of your encoder or "
                    "memory that keeps a value outside the state, or works outside torch."
                )
