"""What an environment's wrappers mean for training: how it resets, and who knows its score."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Wrapper, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

_FOR_TRAINING_ONLY = (
    wrappers.ClipReward,
    wrappers.NormalizeReward,
    wrappers.vector.ClipReward,
    wrappers.vector.NormalizeReward,
)


def _layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself."""
    yield env
    if isinstance(env, Wrapper | VectorWrapper):
        yield from _layers(env.env)


def _attribute(env: Any, name: str) -> Any:
    """Of the outermost layer that has it, even inside one of Gymnasium's vectors. Else `None`."""
    for layer in _layers(env):
        if name in vars(layer):
            return getattr(layer, name)
    if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
        return layer.get_attr(name)[0] if all(layer.call("has_wrapper_attr", name)) else None
    return None


def autoreset_mode(env: Any) -> AutoresetMode:
    """What the outermost layer that says anything says. A wrong guess would shift every episode."""
    for layer in _layers(env):
        passed_on = isinstance(layer, VectorWrapper) and layer.metadata is layer.env.metadata
        in_metadata = None if passed_on else layer.metadata.get("autoreset_mode")
        in_attribute = getattr(layer, "autoreset_mode", None)
        shared = layer.metadata is type(layer).metadata  # another instance may have written there
        if declared := (in_attribute or in_metadata) if shared else (in_metadata or in_attribute):
            return AutoresetMode(declared)
    raise ValueError(
        "This vector environment does not say how it resets. If the step that ends an episode "
        "returns the next one's first observation, write `envs.metadata = {'autoreset_mode': "
        "gymnasium.vector.AutoresetMode.SAME_STEP}`. If the step after it does, use NEXT_STEP."
    )


def refuse_own_statistics(env: Any) -> None:
    """Statistics that a wrapper gathers are not saved with the agent, which would then fail."""
    if _attribute(env, "obs_rms") is not None and _attribute(env, "_update_running_mean"):
        raise ValueError(
            "NormalizeObservation keeps its statistics in the environment, so a new one would show "
            "a trained agent other numbers. Remove it: the agent normalises by itself, and is "
            "saved with its statistics."
        )


def keep_score(env: Any) -> str | None:
    """Where rewards are clipped or normalised, see that a wrapper beneath keeps the true score.

    Returns the key of `info` under which a wrapper reports each episode's return, if one does.
    """
    if key := _attribute(env, "_stats_key"):  # RecordEpisodeStatistics
        return key
    if _attribute(env, "episode_times") is not None:  # Stable-Baselines3's Monitor
        return "episode"
    *outer, inner = _layers(env)
    keys = [keep_score(each) for each in inner.envs] if isinstance(inner, SyncVectorEnv) else []
    if any(keys):
        return keys[0]
    for layer in reversed(outer):
        if isinstance(layer, _FOR_TRAINING_ONLY):
            kind: Any = wrappers.vector if isinstance(layer, VectorWrapper) else wrappers
            layer.env = kind.RecordEpisodeStatistics(layer.env)
            return "episode"
    return None
