"""What comes before the memory, and the `Trunk` that joins the two."""

from collections.abc import Callable

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rnnrl_lessons.envs.spaces import Observations
from rnnrl_lessons.images import ImageEncoder
from rnnrl_lessons.memories import Memory
from rnnrl_lessons.support.settings import Settings


class Trunk(Memory):
    """An encoder, then a memory: all of a network but its head. It is called like a memory.

    It reads only the first `input_size` inputs. Any others are not meant for it.
    """

    def __init__(
        self, encoder: nn.Module | None, input_size: int, make_memory: Callable[[int], Memory]
    ) -> None:
        super().__init__()
        self.encoder, self.input_size = encoder, input_size
        if encoder is not None:
            encoder.to(torch.get_default_device())  # a function may have put it anywhere
            input_size = encoder(torch.zeros(1, 2, input_size)).shape[-1]
        self.memory = make_memory(input_size)
        self.state_size, self.output_size = self.memory.state_size, self.memory.output_size

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        if inputs.shape[-1] > self.input_size:
            inputs = inputs[..., : self.input_size]
        return self.memory(inputs if self.encoder is None else self.encoder(inputs), state, starts)

    @torch.no_grad()
    def refuse_randomness(self) -> None:
        """Acting and learning must agree, so a step may depend on its own column alone."""
        inputs = torch.randn(2, 3, self.input_size, generator=torch.Generator().manual_seed(0))
        others = inputs * torch.tensor([[1], [-2], [3]])
        state, starts = torch.zeros(3, self.state_size), torch.tensor([[True] * 3, [False] * 3])
        before = torch.get_rng_state()
        first, second = (self(x, state, starts)[0][:, 0] for x in (inputs, others))
        drew = not torch.equal(before, torch.get_rng_state())
        if drew or not torch.allclose(first, second, rtol=1e-3, atol=1e-3, equal_nan=True):
            raise ValueError(
                "Your encoder or memory gives one step different outputs when acting and when "
                "learning: it is random, or depends on the rest of the batch. Remove dropout and "
                "noise, and use LayerNorm or GroupNorm in place of batch norm."
            )


class _Encoder(nn.Module):
    """Replaces some slices of the input with what a network makes of them. The rest passes."""

    def __init__(self, parts: list[tuple[slice, tuple[int, ...], nn.Module]]) -> None:
        super().__init__()
        self.places = [(place, shape) for place, shape, _ in parts]
        self.networks = nn.ModuleList(network for _, _, network in parts)

    def forward(self, inputs: Tensor) -> Tensor:
        flat, parts, done = inputs.flatten(0, 1), [], 0  # an encoder knows nothing of time
        for (place, shape), network in zip(self.places, self.networks):
            encoded = network(flat[:, place].unflatten(1, shape))
            parts += [flat[:, done : place.start], encoded.flatten(1)]
            done = place.stop
        return torch.cat([*parts, flat[:, done:]], dim=1).unflatten(0, inputs.shape[:2])


def make_encoder(observations: Observations, inputs: int, s: Settings) -> nn.Module | None:
    """For `inputs` numbers: your own encoder, a CNN for each image, a dense layer, or nothing.

    Your own is a function from the observation space to a module. The module is given normalised
    floats, `[N, *shape]` for a Box and flattened `[N, F]` otherwise, and returns `[N, E]`.
    """
    if isinstance(s.encoder, nn.Module):
        raise TypeError(
            "encoder must make a new module at each call, since actor and critic each need one: "
            "pass `lambda observation_space: ...`."
        )
    if s.encoder is not None:
        space, size = observations.space, observations.size
        shape = space.shape if isinstance(space, spaces.Box) else ()
        return _Encoder([(slice(0, size), shape or (size,), s.encoder(space))])
    if observations.images and not s.cells:
        size, images = s.encoder_size or s.hidden_size, observations.images
        return _Encoder([(at, x.shape, ImageEncoder(x.shape, size, s.axis)) for at, x in images])
    if s.encoder_size:
        layers = nn.Linear(inputs, s.encoder_size), nn.LayerNorm(s.encoder_size), nn.ReLU()
        return nn.Sequential(*layers)
    return None
