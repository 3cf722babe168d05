"""Chapter 11's auxiliary loss: the memory also learns by guessing the next observation."""

from typing import Any

import torch
from torch import Tensor, nn

from rnnrl_lessons.buffers.batch import Batch
from rnnrl_lessons.sequences import masked_mean
from rnnrl_lessons.support.settings import setting


def prediction_setting() -> Any:
    words = "Weight of the memory's error in guessing the next observation."
    return setting(0.0, words, low=0, init="refused")


def prediction_error(predictor: nn.Linear, features: Tensor, batch: Batch) -> Tensor:
    """The mean squared error of guesses from `features` `[T or more, B, H]`, within episodes."""
    T, mask = len(batch.mask), batch.mask
    known = mask[:-1] & mask[1:] & ~batch.starts[1:T]  # [T - 1, B]
    following = batch.inputs[1:T, :, : predictor.out_features]  # the observation comes first
    misses = torch.where(known[..., None], predictor(features[: T - 1]) - following, 0)
    return masked_mean(misses.square().mean(-1), known)
