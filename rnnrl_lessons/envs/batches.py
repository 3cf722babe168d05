"""Batches as a vector environment gives them: arrays or tensors, inside dicts and tuples."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def to_numpy(value: Any) -> Any:
    """`value` with a copy in NumPy of each tensor and array, which a simulator may reuse."""
    if isinstance(value, dict):
        return {key: to_numpy(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(to_numpy, value))
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    return value.copy() if isinstance(value, np.ndarray) else value


def first_array(batch: Any) -> Any:
    """Of a batch whose dicts and tuples hold arrays."""
    while isinstance(batch, dict | tuple):
        batch = next(iter(batch.values() if isinstance(batch, dict) else batch), [])
    return batch


def merged(old: Any, new: Any, which: np.ndarray) -> Any:
    """A batch with the columns `which` `[B]` from `new`. A reset may fill only those."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {k: merged(old[k], x, which) if k in old else x for k, x in new.items()}
    if isinstance(old, tuple):
        return tuple(merged(a, b, which) for a, b in zip(old, new))
    if isinstance(old, np.ndarray) and old.shape == np.shape(new) and old.shape[:1] == which.shape:
        return np.where(which.reshape(-1, *(1 for _ in old.shape[1:])), new, old)
    return new


def column(batch: Any, index: int, count: int) -> Any:
    """One of the `count` members of a batch, whose dicts and tuples hold arrays."""
    if isinstance(batch, dict):
        return {key: column(part, index, count) for key, part in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(column(part, index, count) for part in batch)
    if not hasattr(batch, "__len__") or len(batch) != count:
        raise ValueError(
            f"A batch of {count} was expected, but a part has shape {np.shape(batch)}."
        )
    return batch[index]


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where a refusal arose."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"In {place}: {error}") from None
