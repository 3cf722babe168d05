"""What comes before the memory, and the `Trunk` that joins the two."""

from collections.abc import Callable

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rnnrl_lessons.envs.spaces import Observations
from rnnrl_lessons.memories import Memory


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


class ImageEncoder(nn.Module):
    """A small CNN from `[N, *shape]` to `[N, size]`. Channels may be first, last or absent.

    With four axes, the first counts stacked frames, which become more channels.
    """

    def __init__(self, shape: tuple[int, ...], size: int, axis: str = "auto") -> None:
        super().__init__()
        self.channels_last = len(shape) >= 3 and _channels_last(shape[-3:], axis)
        self.shape = (1, 1, *shape)[-4:]
        frames, a, b, c = self.shape
        channels, height, width = (frames * c, a, b) if self.channels_last else (frames * a, b, c)
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 6:  # halve the picture until it is small
            wider = 32 if layers else 16
            layers += [nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.ReLU()]
            channels, height, width = wider, (height + 1) // 2, (width + 1) // 2
        dense = nn.Linear(channels * height * width, size)
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        images = images.reshape(-1, *self.shape)
        return self.layers((images.movedim(-1, 2) if self.channels_last else images).flatten(1, 2))


def _channels_last(shape: tuple[int, ...], axis: str) -> bool:
    """`axis` is the setting `channels`, or `"fewest"` to leave out the rule of the square."""
    first, middle, last = shape
    if axis in ("first", "last"):
        return axis == "last"
    if axis == "auto" and middle in (first, last) and min(first, last) >= 5:
        return first == middle  # the picture is the square
    return last <= first


def make_encoder(
    observations: Observations,
    size: int,
    own: Callable[[spaces.Space], nn.Module] | None,
    channels: str = "auto",
) -> nn.Module | None:
    """A CNN of `size` outputs for each image, nothing for other observations, or your own.

    Args:
        own: A function from the observation space to a module. The module is given normalised
            floats, `[N, *shape]` for a Box and flattened `[N, F]` otherwise, and returns `[N, E]`.
    """
    if isinstance(own, nn.Module):
        raise TypeError(
            "encoder must make a new module at each call, since actor and critic each need one: "
            "pass `lambda observation_space: ...`."
        )
    if own is not None:
        space = observations.space
        shape = space.shape if isinstance(space, spaces.Box) else ()
        return _Encoder([(slice(0, observations.size), shape or (observations.size,), own(space))])
    if not observations.images:
        return None
    images = observations.images
    return _Encoder([(at, shape, ImageEncoder(shape, size, channels)) for at, shape in images])
