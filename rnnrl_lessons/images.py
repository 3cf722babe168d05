"""Two ways to read an image: a small CNN, or shrinking and whitening it as in chapter 11."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

_PIXELS_IN_A_PIECE = 2**18  # so that a layer's outputs stay in the CPU's cache
_MOST_CELLS = 2500  # the covariance has the square of this many entries


class Planes:
    """Lays images of one `shape` out as `[N, channels, height, width]`.

    Their channels may be first, last or absent. With four axes, the first counts stacked frames,
    which become more channels.

    Args:
        axis: The setting `channels`, or `"fewest"` to leave out the rule of the square.
    """

    def __init__(self, shape: tuple[int, ...], axis: str) -> None:
        self.given = frames, first, middle, last = (1, 1, *shape)[-4:]
        if len(shape) < 3 or axis in ("first", "last"):
            self.channels_last = len(shape) >= 3 and axis == "last"
        elif axis == "auto" and middle in (first, last) and min(first, last) >= 5:
            self.channels_last = first == middle  # the picture is the square
        else:
            self.channels_last = last <= first
        channels, *sides = (last, first, middle) if self.channels_last else (first, middle, last)
        self.shape = frames * channels, *sides

    def __call__(self, images: Tensor) -> Tensor:
        images = images.reshape(-1, *self.given)
        return (images.movedim(-1, 2) if self.channels_last else images).flatten(1, 2)


class ImageEncoder(nn.Module):
    """A small CNN from `[N, *shape]` to `[N, size]`."""

    def __init__(self, shape: tuple[int, ...], size: int, axis: str = "auto") -> None:
        super().__init__()
        self.planes = Planes(shape, axis)
        channels, height, width = self.planes.shape
        self.piece = max(1, _PIXELS_IN_A_PIECE // (height * width))
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 6:  # halve the picture until it is small
            wider = 32 if layers else 16
            layers += [nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.ReLU(inplace=True)]
            channels, height, width = wider, (height + 1) // 2, (width + 1) // 2
        dense = nn.Linear(channels * height * width, size)
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # the file must take a batch of any size
            return self.layers(self.planes(images))
        # For speed: in pieces, and with each pixel's channels side by side in RAM.
        pieces = (self.planes(piece) for piece in images.split(self.piece))
        return torch.cat([self.layers(x.to(memory_format=torch.channels_last)) for x in pieces])


class Whitener:
    """Shrinks images to `cells` a side, and gives every direction in them the same variance.

    Attributes:
        size: The length of a whitened image.
        count, sums, products: Of the shrunken images that it has seen.
        mean, matrix: Measured from those, whenever `count` has reached `due`.
    """

    STATISTICS = ("count", "sums", "products", "due", "mean", "matrix")

    def __init__(self, space: spaces.Box, cells: int, axis: str) -> None:
        self.planes = Planes(space.shape, axis)
        channels, height, width = self.planes.shape
        self.down, self.across = (_shrinking(side, min(cells, side)) for side in (height, width))
        self.size = size = channels * len(self.down) * len(self.across)
        if size > _MOST_CELLS:
            raise ValueError(
                f"cells={cells} leaves {size} numbers of an image, and at most {_MOST_CELLS} can "
                "be whitened. Lower cells, make the image grey, or leave cells out to get a CNN."
            )
        extent = float(space.high.max()) - float(space.low.min())
        self.floor = (extent if 0 < extent < math.inf else 1) / 510  # half of a byte's grey level
        self.count, self.sums, self.products = 0, np.zeros(size), np.zeros((size, size))
        self.due, self.mean, self.matrix = 0.0, np.zeros(size), np.eye(size) / self.floor

    def shrink(self, images: Tensor) -> Tensor:
        """From flat images `[N, pixels]` to `[N, size]`."""
        return (self.down @ self.planes(images.float()) @ self.across.T).flatten(1)

    def __call__(self, images: Tensor) -> Tensor:
        """From flat images `[N, pixels]` to `[N, size]`."""
        mean, matrix = (torch.from_numpy(each).float() for each in (self.mean, self.matrix))
        return ((self.shrink(images) - mean) @ matrix).asinh()

    def update(self, images: Tensor) -> None:
        """Take in flat images `[N, pixels]`."""
        cells, products = self.shrink(images).double(), torch.from_numpy(self.products)
        self.count, self.sums = self.count + len(cells), self.sums + cells.sum(0).numpy()
        products.addmm_(cells.T, cells)
        if self.count > self.due:
            self.due, self.mean = 1.1 * self.count, self.sums / self.count
            covariance = products / self.count - torch.from_numpy(np.outer(self.mean, self.mean))
            self.matrix = whitening_matrix(covariance, self.floor).numpy()


def whitening_matrix(covariance: Tensor, floor: float) -> Tensor:
    """From `[F, F]` to `[F, F]`. It stretches a faint direction by at most 1 over `floor`."""
    variances, directions = torch.linalg.eigh(covariance)
    return directions / (variances.clamp(min=0) + floor**2).sqrt() @ directions.T


def _shrinking(pixels: int, cells: int) -> Tensor:
    """`[cells, pixels]`: each cell's weights. Neighbours overlap, so a moving spot fades across."""
    each_pixel = torch.eye(pixels, device="cpu")[None, None]
    shrunk = nn.functional.interpolate(each_pixel, (cells, pixels), mode="bilinear", antialias=True)
    return shrunk[0, 0]
