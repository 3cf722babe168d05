"""A run: an agent, how it was asked to train, and what happened."""

from dataclasses import dataclass, field
from typing import Any

import torch

from rnnrl_lessons.agents import Agent
from rnnrl_lessons.envs.scores import Episode
from rnnrl_lessons.runs.plan import Plan

_MOST_LOGGED_UPDATES = 500


def _table(*columns: str) -> Any:
    return field(default_factory=lambda: {name: [] for name in ("step", *columns)}, repr=False)


@dataclass
class Run:
    """An agent, and what happened while it trained. Each log is a dict of equally long lists."""

    agent: Agent = field(repr=False)
    plan: Plan = field(repr=False)
    step: int = 0
    """Environment steps so far."""
    history: dict[str, list] = _table("return", "length")
    """`"step"`, `"return"` and `"length"` of each finished training episode."""
    diagnostics: dict[str, list] = _table("name", "value")
    """`"step"`, `"name"` and `"value"` of losses and the like, at up to 500 updates."""
    evaluations: dict[str, list] = _table("return")
    """`"step"` and mean `"return"` of each evaluation along the way."""

    def record(self, log: str, row: dict[str, Any]) -> None:
        for name, value in {"step": self.step, **row}.items():
            getattr(self, log)[name].append(value)


class Recorder:
    """Writes the episodes that end, and now and then an update's diagnostics, into a run's logs."""

    def __init__(self, run: Run) -> None:
        self.run, self._logged_at = run, -run.plan.steps

    def record(self, episodes: list[Episode], diagnostics: dict[str, torch.Tensor]) -> None:
        run = self.run
        for episode in episodes:
            run.record("history", {"return": episode.score, "length": episode.length})
        if diagnostics and run.step - self._logged_at >= run.plan.steps / _MOST_LOGGED_UPDATES:
            self._logged_at = run.step
            for name, value in {**diagnostics, "skipped_updates": run.agent.skipped}.items():
                number = float(torch.as_tensor(value).detach())
                run.record("diagnostics", {"name": str(name), "value": number})
