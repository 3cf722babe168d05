"""Heads: the small networks that turn a memory's features into actions and values."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_FORBIDDEN = -1e30  # finite, because a probability of 0 times -inf would be NaN


def restricted(scores: Tensor, allowed: Tensor | None) -> Tensor:
    """Logits or Q-values `[..., A]` with which only `allowed` `[..., A]` actions can be chosen."""
    return scores if allowed is None else scores.masked_fill(~allowed, _FORBIDDEN)


def random_actions(scores: Tensor, allowed: Tensor | None) -> Tensor:
    """`[...]`: uniform among the `allowed` `[..., A]`. `scores` `[..., A]` only lends its shape."""
    if allowed is None:
        return torch.randint(scores.shape[-1], scores.shape[:-1], device=scores.device)
    return restricted(torch.rand_like(scores), allowed).argmax(-1)


def mlp(
    inputs: int,
    hidden: Sequence[int],
    outputs: int,
    last_gain: float = 1.0,
    activation: type[nn.Module] = nn.ReLU,
) -> nn.Sequential:
    """A plain network with orthogonal weights. A small `last_gain` starts its outputs near 0."""
    layers: list[nn.Module] = []
    sizes = [inputs, *hidden, outputs]
    for index, (before, after) in enumerate(zip(sizes, sizes[1:])):
        layers += [linear := nn.Linear(before, after), activation()]
        nn.init.orthogonal_(linear.weight, last_gain if index == len(hidden) else 2**0.5)
        nn.init.zeros_(linear.bias)
    return nn.Sequential(*layers[:-1])


class Categorical:
    """One choice, or several independent ones.

    Args:
        logits: `[..., sum(choices)]`.
        choices: How many values each choice has. Actions are `[...]` for one choice and
            `[..., len(choices)]` for several.
    """

    def __init__(self, logits: Tensor, choices: list[int]) -> None:
        parts = logits.split(choices, dim=-1) if len(choices) > 1 else [logits]
        self.log_probs = [part.log_softmax(-1) for part in parts]

    def mode(self) -> Tensor:
        return self._join([part.argmax(-1) for part in self.log_probs])

    def sample(self) -> Tensor:
        # Of exponential times with these rates, each is the shortest with its own probability.
        times = [torch.empty_like(part).exponential_() / part.exp() for part in self.log_probs]
        return self._join([part.argmin(-1) for part in times])

    def log_prob(self, actions: Tensor) -> Tensor:
        columns = actions.split(1, dim=-1) if len(self.log_probs) > 1 else [actions[..., None]]
        chosen = [part.gather(-1, index) for part, index in zip(self.log_probs, columns)]
        return sum(chosen[1:], chosen[0]).squeeze(-1)

    def entropy(self) -> Tensor:
        each = [(part.exp() * part).sum(-1) for part in self.log_probs]
        return -sum(each[1:], each[0])

    def barrier(self) -> Tensor:
        """The mean of -log p over the allowed actions. Unlike entropy, it pulls as p nears 0."""
        total = torch.zeros(())
        for part in self.log_probs:
            allowed = part > _FORBIDDEN / 2
            total = total - part.where(allowed, 0).sum(-1) / allowed.sum(-1)
        return total

    @staticmethod
    def _join(parts: list[Tensor]) -> Tensor:
        return torch.stack(parts, dim=-1) if len(parts) > 1 else parts[0]


class Gaussian:
    """Independent normal actions. `mean` is `[..., D]`, and `log_std` that or `[D]`."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """Draw actions, from standard normal `noise` `[..., D]` if it is given."""
        noise = torch.randn_like(self.mean) if noise is None else noise
        return self.mean + self.log_std.exp() * noise

    def log_prob(self, actions: Tensor) -> Tensor:
        noise = (actions - self.mean) / self.log_std.exp()
        return (-0.5 * noise.square() - (self.log_std + _HALF_LOG_2PI)).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _HALF_LOG_2PI)).sum(-1).expand(self.mean.shape[:-1])


def squashed_sample(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Draw `tanh` of a normal action, so that gradients pass through the draw.

    Args:
        outputs: `[..., 2 * D]`: the means, then the logs of the standard deviations.

    Returns:
        Actions `[..., D]` between -1 and 1, and their log-probabilities `[...]`.
    """
    mean, log_std = outputs.chunk(2, dim=-1)
    log_std, noise = log_std.clamp(-5, 2), torch.randn_like(mean)
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # log(1 - tanh²)
    return raw.tanh(), (-0.5 * noise.square() - _HALF_LOG_2PI - log_std - log_slope).sum(-1)


class Twins(nn.Module):
    """Two independent ReLU networks, run as one: `[..., inputs]` to `[2, ..., outputs]`."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.layer_norm = layer_norm
        first, second = (
            [layer for layer in mlp(inputs, hidden, outputs) if isinstance(layer, nn.Linear)]
            for _ in range(2)
        )
        for index, (a, b) in enumerate(zip(first, second)):
            weight = torch.stack([a.weight.T, b.weight.T]).detach()
            self.register_parameter(f"weight{index}", nn.Parameter(weight))
            self.register_parameter(f"bias{index}", nn.Parameter(torch.zeros(2, 1, len(a.bias))))

    def forward(self, features: Tensor, frozen: bool = False) -> Tensor:
        """With `frozen`, gradients reach `features` but not the weights."""
        weights = [w.detach() if frozen else w for w in self.parameters(recurse=False)]
        x = features.flatten(0, -2).expand(2, -1, -1)
        for index, (weight, bias) in enumerate(zip(weights[::2], weights[1::2])):
            if self.layer_norm and index == 1:
                x = nn.functional.layer_norm(x, x.shape[-1:])
            x = torch.baddbmm(bias, x.relu_() if index else x, weight)
        return x.unflatten(1, features.shape[:-1])
