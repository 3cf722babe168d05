"""An agent as tensors and plain data, which `torch.load(weights_only=True)` accepts, and back."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rnnrl_lessons.agents import AGENTS, Agent, agent_class

_COUNTERS = ("progress", "updates", "skipped", "steps_seen", "taught")
_ACTING = ("build", "make_trunk", "make_head", "advance", "act", "choose", "policy")


def describe(agent: Agent) -> dict[str, Any]:
    """The algorithm and all its settings. Of a class or a function, only the name is kept."""
    settings, cls, stock = plain(vars(agent.settings)), type(agent), AGENTS.get(agent.name)
    code = {k: getattr(v, "__name__", "function") for k, v in settings.items() if not is_plain(v)}
    return {
        "algorithm": agent.name,
        "subclass": None if cls is stock else cls.__name__,
        "plays_like_stock": cls.settings_class is getattr(stock, "settings_class", None)
        and all(getattr(cls, name, None) is getattr(stock, name, None) for name in _ACTING),
        "settings": {name: value for name, value in settings.items() if name not in code},
        "functions": code,
    }


def capture(agent: Agent, to_train: bool = True) -> dict[str, Any]:
    """All that `restore` needs. Replay comes last, where a reader that only plays can skip it."""
    data = {
        **describe(agent),
        "observation_space": _from_space(agent.observations.space),
        "action_space": _from_space(agent.actions.space),
        "weights": dict(agent.state_dict()),
        "counters": {name: getattr(agent, name) for name in _COUNTERS if hasattr(agent, name)},
        "frozen": [name for name, p in agent.named_parameters() if not p.requires_grad],
    }
    if to_train:
        data["optimizer"] = agent.optimizer.state_dict()
        buffers = agent.buffers_to_store()
        data["replay"] = {name: x for each in buffers for name, x in each.state_dict().items()}
    return data


def restore(
    data: dict[str, Any],
    algorithm: type[Agent] | None,
    functions: dict[str, Any],
    device: torch.device,
    to_train: bool,
) -> Agent:
    """Make the agent again. Optimiser and replay are restored only `to_train`."""
    if data["subclass"] and algorithm is None and (to_train or not data["plays_like_stock"]):
        raise ValueError(
            f"This run used the class {data['subclass']}, and a checkpoint holds no code. "
            f"From Python, pass algorithm={data['subclass']}."
        )
    if functions.keys() != data["functions"].keys():
        wanted = ", ".join(f"{key}={name}" for key, name in data["functions"].items())
        raise ValueError(
            "A checkpoint holds its settings, but no code. From Python, pass the functions that "
            f"this run was given, and no other settings: {wanted or 'there were none'}."
        )
    with torch.random.fork_rng([]):
        agent = agent_class(algorithm or data["algorithm"])(
            to_space(data["observation_space"]),
            to_space(data["action_space"]),
            **data["settings"],
            **functions,
        ).to(device)
    try:
        agent.load_state_dict(data["weights"])
    except RuntimeError as error:
        raise ValueError(
            f"The stored weights do not fit the networks: pass the code that the run used. {error}"
        ) from error
    vars(agent).update(data["counters"])
    for name, weights in agent.named_parameters():
        if name in data["frozen"]:
            weights.requires_grad_(False)
    if to_train:
        if "optimizer" not in data:
            raise ValueError(
                "This file holds an agent to play, and no optimiser to go on with. Start a new "
                "run from it, with init= or --init."
            )
        agent.optimizer.load_state_dict(data["optimizer"])
        for buffer in agent.buffers_to_store():
            buffer.load_state_dict(data["replay"])
    return agent


def plain(value: Any) -> Any:
    """`value`, with NumPy's numbers and strings turned into Python's."""
    if type(value) is dict:
        return {plain(key): plain(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def is_plain(value: Any) -> bool:
    """Whether JSON and a weights-only checkpoint can both hold `value`."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(part) for key, part in value.items())
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _from_space(space: Any) -> list:
    """The kind of a space, then what its constructor needs."""
    match space:
        case spaces.Box():
            return ["Box", torch.tensor(space.low), torch.tensor(space.high)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start), str(space.dtype)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), str(space.dtype)]
        case spaces.MultiBinary():
            return ["MultiBinary", np.array(space.n).tolist()]
        case spaces.Text():
            return plain(
                ["Text", space.max_length, space.min_length, "".join(space.character_list)]
            )
        case spaces.Dict():
            keys = [str.__str__(key) if isinstance(key, str) else plain(key) for key in space]
            if not is_plain(keys):
                raise ValueError(f"A checkpoint cannot hold the keys {keys}. Use strings.")
            return ["Dict", [[key, _from_space(part)] for key, part in zip(keys, space.values())]]
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return [kind, [_from_space(part) for part in space.spaces]]
    raise ValueError(f"A checkpoint cannot hold the space {space}. Use FlattenObservation.")


def to_space(data: list) -> spaces.Space:
    match data:
        case ["Box", low, high]:
            return spaces.Box(low.numpy(), high.numpy(), dtype=low.numpy().dtype)
        case ["Discrete", n, start, dtype]:
            return spaces.Discrete(n, start=start, **({} if dtype == "int64" else {"dtype": dtype}))
        case ["MultiDiscrete", counts, start, dtype]:
            return spaces.MultiDiscrete(counts, dtype, start=start)
        case ["MultiBinary", n]:
            return spaces.MultiBinary(n)
        case ["Text", longest, shortest, characters]:
            return spaces.Text(longest, min_length=shortest, charset=characters)
        case ["Dict", parts]:
            return spaces.Dict([(key, to_space(part)) for key, part in parts])
    return (spaces.Tuple if data[0] == "Tuple" else spaces.OneOf)(map(to_space, data[1]))
