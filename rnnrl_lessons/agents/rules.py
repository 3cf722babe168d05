"""Let a rule play: a function, or an object with `act`, that reads raw observations."""

import inspect
from typing import Any

import numpy as np

from rnnrl_lessons.envs.packing import entry
from rnnrl_lessons.envs.stepping import Envs


class Rule:
    """Calls a rule for each single environment, or once for a batch, and resets it at starts.

    Args:
        teaching: A function is then always given `info`, as its second argument.
        key: Show it `info[key]` in place of the observation.
    """

    def __init__(self, rule: Any, teaching: bool = False, key: str | None = None) -> None:
        self.act, self.reset = getattr(rule, "act", rule), getattr(rule, "reset", None)
        if not callable(self.act):
            raise TypeError(
                f"Give an agent or a function, not a {type(rule).__name__}. "
                "For a run, pass run.agent. For a folder or a file, pass rl.load(path)."
            )
        self.takes_info, self.key = teaching and self.act is rule, key
        try:
            self.wanted = inspect.signature(self.act).parameters.keys() & {"info", "reward"}
        except ValueError:  # a compiled function
            self.wanted = set()

    def decide(self, envs: Envs, rewards: np.ndarray) -> Any:
        """`B` actions, given what the last ones earned `[B]`."""
        if self.reset and envs.starts.any():
            self.reset(*([envs.starts] if envs.batched else []))
        earned = np.where(envs.starts, 0, rewards)
        reward = None if envs.starts.all() else earned if envs.batched else float(earned[0])
        actions = [self._ask(*each, reward) for each in shown(envs, self.key)]
        return actions[0] if envs.batched else actions

    def _ask(self, observation: Any, info: Any, reward: Any) -> Any:
        if self.takes_info:
            return self.act(observation, info)
        known = {"info": info, "reward": reward}
        return self.act(observation, **{name: known[name] for name in self.wanted})


def shown(envs: Envs, key: str | None) -> list[tuple[Any, Any]]:
    """`envs.raw()`, with `info[key]` for the observation if there is a key."""
    return [(entry(info, "teacher_info", key) if key else seen, info) for seen, info in envs.raw()]
