"""Estimate the RAM that an agent needs, in one way for every kind of memory.

The estimates are low on purpose: what they refuse would have failed.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch

from rnnrl_lessons.envs.spaces import Observations
from rnnrl_lessons.memories import Memory, make_memory
from rnnrl_lessons.support.sizes import require_ram

_FLOAT = 4  # bytes
_SMALL = 256
_KNOBS = {"stack": "frames", "transformer": "context, hidden_size or layers"}


def check_fits(
    s: Any, observations: Observations, steps: int, memory: Memory | None = None
) -> None:
    """Refuse settings `s` that cannot train for `steps` steps, or with 0 steps, cannot play.

    Args:
        memory: The actor's, once it has been built. Until then, one of your own counts as none.
    """
    code = s.encoder_size or s.hidden_size
    largest = max(code, s.hidden_size, s.layers, s.frames, s.context, *s.head_sizes)
    if not steps and largest <= _SMALL:
        return  # a first sketch takes a second, which an agent that only plays is spared
    pixels = sum(at.stop - at.start for at, _ in observations.images)
    if memory is None:
        width = 1 if s.encoder else observations.size - pixels + (code if pixels else 0)
        width = s.encoder_size or width
        kind = "none" if callable(s.memory) else s.memory
        memory = _sketch(kind, width, s.hidden_size, s.layers, s.frames, s.context)
    knobs = _KNOBS.get(str(s.memory), "hidden_size or layers")
    knobs += ", or encoder_size" if s.encoder_size else ""
    copies = 4 if steps else 3  # with gradients and Adam's two means, or while being initialised
    head = sum(a * b for a, b in pairwise([memory.output_size, *s.head_sizes, 1]))
    floats = {
        ("the memory's weights", knobs): copies * sum(p.numel() for p in memory.parameters()),
        ("the heads' weights", f"head_sizes, or {knobs}"): copies * head,
    }
    held = memory.output_size + memory.state_size + sum(s.head_sizes)
    for (what, remedy), count in s.steps_held(steps).items() if steps else ():
        seen = (f"{what}'s observations", f"{remedy}, or the size of an observation")
        floats[seen] = count * observations.size
        floats[f"{what}'s states and features", f"{knobs}, or {remedy}"] = count * held
    require_ram({purpose: _FLOAT * count for purpose, count in floats.items()})


@lru_cache
def _sketch(*arguments: Any) -> Memory:
    """A memory on torch's meta device, where tensors have sizes but take no room."""
    with torch.device("meta"):
        return make_memory(*arguments)
