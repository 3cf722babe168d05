"""Settings that explain and check themselves, and those that all agents share."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np

# What Stable-Baselines3, sb3-contrib and CleanRL call our settings.
_THEIR_NAMES = {
    "steps": "total_timesteps",
    "n_envs": "num_envs",
    "rollout_length": "n_steps num_steps",
    "epochs": "n_epochs update_epochs",
    "minibatches": "num_minibatches batch_size",
    "learning_rate": "lr",
    "anneal": "anneal_lr",
    "entropy_weight": "ent_coef",
    "temperature": "ent_coef alpha",
    "value_weight": "vf_coef",
    "clip_range": "clip_coef",
    "normalize_advantages": "normalize_advantage norm_adv",
    "normalize_observations": "norm_obs",
    "normalize_rewards": "norm_reward",
    "hidden_size": "lstm_hidden_size",
    "layers": "n_lstm_layers",
    "head_sizes": "net_arch",
    "activation": "activation_fn",
    "critic": "shared_lstm enable_critic_lstm",
    "warmup": "learning_starts",
    "update_every": "train_freq train_frequency gradient_steps",
    "n_step": "n_steps",
    "epsilon": "exploration_final_eps end_e",
    "exploration": "exploration_fraction",
    "tau": "target_update_interval target_network_frequency",
    "target_noise": "target_policy_noise policy_noise",
    "action_noise": "exploration_noise",
    "policy_delay": "policy_frequency",
}


def setting(
    default: Any,
    help: str,
    kind: type | None = None,
    low: float | None = None,
    high: float | None = None,
    words: tuple[str, ...] = (),
    init: Literal["applied", "refused", "warned"] = "applied",
    resets: str = "",
) -> Any:
    """Declare a field of a settings class.

    Args:
        kind: `int`, `float`, `bool`, `tuple` (of sizes), `str` (one of `words`, if any), or
            `object` (one of `words`, or a function). By default, the type of `default`.
        low, high: The range of a number, both ends included.
        words: Strings that are allowed whatever the kind.
        init: What becomes of a new value beside `train(init=)`. It is refused if the copied
            weights would mean something else, and warned of if it only chooses first weights.
        resets: A weight that starts afresh, in place of being copied, if the setting is given.
    """
    rules = {"help": help, "kind": kind or type(default), "low": low, "high": high, "words": words}
    return field(default=default, metadata=rules | {"init": init, "resets": resets})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every agent can be told."""

    memory: str | Callable = setting(
        "lstm",
        "The kind of memory. From Python, also a function of (input_size, hidden_size).",
        kind=object,
        words=("lstm", "gru", "lru", "hybrid", "traces", "stack", "transformer", "none"),
        init="refused",
    )
    hidden_size: int = setting(32, "Units in each layer of the memory.", low=1, init="refused")
    layers: int = setting(1, "Layers of the memory.", low=1, high=1000, init="refused")
    time_scale: float = setting(
        33.0,
        "The slowest time scale, in steps, that a recurrent memory starts with.",
        low=2,
        init="warned",
    )
    frames: int = setting(4, "How many steps a stack holds.", low=1, init="refused")
    context: int = setting(
        32, "How many steps each layer of a transformer attends to.", low=1, init="refused"
    )
    encoder: Callable | None = setting(
        None,
        "From Python only: a function from the observation space to a module.",
        kind=object,
        init="refused",
    )
    encoder_size: int | None = setting(
        None,
        "Features that the CNN makes of each image. Default: hidden_size. Where there is no CNN, "
        "it adds a dense layer of this size before the memory.",
        kind=int,
        low=1,
        init="refused",
    )
    cells: int | None = setting(
        None,
        "In place of a CNN, shrink each image to this many cells a side, and whiten it.",
        kind=int,
        low=1,
        init="refused",
    )
    channels: str = setting(
        "auto",
        "An image's axis of channels. With auto it is the one beside a square, or else the "
        "shorter of the first and the last.",
        words=("auto", "first", "last"),
        init="refused",
    )
    action_mask: str | None = setting(
        None, "The key of info, or of a Dict observation, that flags the allowed actions.", kind=str
    )
    head_sizes: tuple[int, ...] = setting((64,), "Hidden layers of each head.", init="refused")
    previous_action: bool | None = setting(
        None,
        "Give the last action as an input. Default: yes, unless memory is none.",
        kind=bool,
        init="refused",
    )
    previous_reward: bool = setting(False, "Give the last reward as an input.", init="refused")
    normalize_observations: bool = setting(
        True, "Standardise Box observations as they come.", init="refused"
    )
    normalize_rewards: bool = setting(True, "Divide rewards by the spread of the returns.")
    n_envs: int = setting(16, "Environments that run side by side.", low=1)
    gamma: float = setting(0.99, "The discount.", low=0, high=1)
    learning_rate: float = setting(3e-3, "Adam's step size at the start.", low=0)
    memory_learning_rate: float | None = setting(
        None, "A step size of its own for the memory. Default: learning_rate.", kind=float, low=0
    )
    adam_epsilon: float = setting(
        1e-5, "Adam takes smaller steps on gradients that are below this.", low=1e-30
    )
    anneal: bool = setting(True, "Let step sizes and noise correlation fall to 0 over the run.")
    max_grad_norm: float = setting(0.5, "Longer gradients are shortened to this.", low=1e-12)
    critic_first: float = setting(
        0.0,
        "The share of the run in which only values are learned. The policy's step size then rises "
        "over an equal share. It is 0.2 by default after cloning, or if init= makes a new critic.",
        low=0,
        high=1,
    )
    quirks: tuple[str, ...] = field(default=(), repr=False)
    """No setting: how an earlier release read this agent's observations. See `runs.migrations`."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.metadata:
                object.__setattr__(self, each.name, _checked(each, getattr(self, each.name)))
        if self.encoder and (self.encoder_size or self.cells):
            raise ValueError("Your own encoder replaces ours. Set encoder_size and cells to None.")

    @property
    def axis(self) -> str:
        """The rule that finds an image's channels."""
        return "fewest" if "fewest_channels" in self.quirks else self.channels

    @property
    def critic_extras(self) -> tuple[str | None, int]:
        """The key of `info` that holds inputs for the critic alone, and how many they are."""
        return None, 0

    def for_columns(self, count: int) -> dict[str, Any]:
        """The changes that suit these settings to a vector of `count` environments."""
        return {"n_envs": count}

    def steps_held(self, steps: int) -> dict[tuple[str, str], float]:
        """Of a run's `steps`, how many are in RAM at once, by purpose and remedy."""
        return {}

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """Like the constructor, but a misspelt name gets a suggestion."""
        known = [each.name for each in fields(cls)]
        if (name := min(given.keys() - known, default=None)) is not None:
            hint = suggest(name, {*known, "steps"} - {"quirks"})
            raise ValueError(f"{cls.__name__} has no setting {name!r}. {hint}")
        return cls(**given)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or else all of them."""
    known = sorted(known)
    given = name.lower().replace("-", "_")
    ours = [each for each in known if given in _THEIR_NAMES.get(each.replace("-", "_"), "").split()]
    nearest = ours or difflib.get_close_matches(name.lower(), known, n=1)
    return (
        f"Did you mean {' or '.join(map(repr, nearest))}?"
        if nearest
        else f"Choose from {', '.join(known)}."
    )


def whole_number(name: str, value: Any, low: int) -> int:
    """Check an argument that counts something. `1e5` will do for 100000."""
    if not _is_number(value) or value != int(value) or value < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, got {value!r}.")
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _checked(declared: Field, value: Any) -> Any:
    """`value` as a plain Python value of the declared kind."""
    kind, low, high, words = (declared.metadata[key] for key in ("kind", "low", "high", "words"))
    if value is None and declared.default is None:
        return None
    if isinstance(value, str) and (value in words or (kind is str and value and not words)):
        return str.__str__(value)  # not NumPy's kind, or an enum
    allowed = [repr(word) for word in words]
    if kind is tuple:
        sizes = value if isinstance(value, tuple | list) else [value]
        return tuple(whole_number(f"Each of {declared.name}", size, 1) for size in sizes)
    if kind in (int, float):
        inside = _is_number(value) and (low is None or value >= low)
        if inside and (high is None or value <= high) and (kind is float or value == int(value)):
            return kind(value)
        limits = f" from {low} to {high}" if high is not None else f" of at least {low}"
        number = "a whole number" if kind is int else "a number"
        allowed.append(number if low is None else number + limits)
    elif kind is bool:
        if isinstance(value, bool | np.bool_):
            return bool(value)
        allowed += ["true", "false"]
    elif kind is object:
        if callable(value):
            return value
        allowed.append("a function")
    elif not words:
        allowed.append("a name")
    raise ValueError(f"{declared.name} must be {' or '.join(allowed)}, got {value!r}.")
