"""Bring what an earlier release stored up to today's format. A stored agent plays the same.

Where an old agent's weights suit only the way in which that release read observations, it keeps
that way as one of its `quirks`:

| Quirk             | Formats | The agent                                                   |
|-------------------|---------|-------------------------------------------------------------|
| `fewest_channels` | 1       | takes an image's shorter end for its channels               |
| `flat_stacks`     | 1, 2    | gives a stack of colour images no CNN                       |
| `float32`         | 1 to 3  | rounds observations to float32 before it normalises them    |
"""

from typing import Any

import torch

from rnnrl_lessons.envs.spaces import Observations
from rnnrl_lessons.runs.checkpoints import to_space

FORMAT = 5


def upgrade(data: dict[str, Any]) -> None:
    """Change the contents of a checkpoint, or of a saved agent, in place.

    Format 4 needs no step: 5 differs only in that a large replay may lie beside the checkpoint.
    """
    for migrate in (_from_1, _from_2, _from_3)[data["format"] - 1 :]:
        migrate(data)


def _from_1(data: dict[str, Any]) -> None:
    """It kept the statistics beside the weights, and found an image's channels by another rule."""
    agent = data["agent"]
    largest = torch.tensor(agent.pop("largest_reward"), dtype=torch.float64)
    agent["weights"]["statistics.largest_reward"] = largest
    for name in ("observation", "return"):
        for part, value in zip(("count", "mean", "variance"), agent.pop(f"{name}_moments")):
            agent["weights"][f"statistics.{name}_{part}"] = torch.as_tensor(value)
    if _observations(agent, "flat_stacks").images:
        agent["settings"].setdefault("channels", "fewest")


def _from_2(data: dict[str, Any]) -> None:
    """It gave a stack of colour images no CNN, and did not note frozen weights."""
    agent = data["agent"]
    agent["frozen"] = []
    if _observations(agent).images != _observations(agent, "flat_stacks").images:
        agent["settings"]["image_axes"] = 3


def _from_3(data: dict[str, Any]) -> None:
    """It had settings for the quirks, added an epsilon to variances, and did not mark clones."""
    agent, quirks = data["agent"], []
    settings, weights = agent["settings"], agent["weights"]
    if settings.get("channels") == "fewest":
        settings["channels"] = "auto"
        quirks.append("fewest_channels")
    if settings.pop("image_axes", 4) == 3:
        quirks.append("flat_stacks")
    if _observations(agent).dtype != "float32":
        quirks.append("float32")
    settings["quirks"] = tuple(quirks)
    for key in weights.keys() & {"statistics.observation_variance", "statistics.critic_variance"}:
        weights[key] = weights[key] + 1e-8
    logged = data.get("logs", {}).get("diagnostics", {})
    data["plan"]["clone"] = "cloning_loss" in logged.get("name", [])


def _observations(agent: dict[str, Any], *quirks: str) -> Observations:
    return Observations(to_space(agent["observation_space"]), quirks)
