"""Check how sequences are padded, and that a loss leaves the padding out."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rnnrl_lessons.checks import sections
from rnnrl_lessons.checks.comparing import (
    BadResult,
    as_tensor,
    attempt,
    compare,
    failure,
    faults,
    identify,
    require_function,
    same,
    unpack,
)
from rnnrl_lessons.checks.conventions import transposed
from rnnrl_lessons.checks.report import Report

_LENGTHS = [(1,), (2,), (1, 2), (2, 1), (1, 3), (2, 2, 2), (2, 4, 1), (3, 1, 5, 3)]
_FEATURES = 6


def check_padding(function: Callable, *, batch_first: bool = False) -> Report:
    """Check `function(sequences)`, which takes a list of `B` tensors `[length, F]`.

    It returns `(padded, mask)`: `[T, B, F]` with each sequence at the top of its column, and
    `[T, B]`, true on real steps. The padding may hold any value, and `T` may be larger than needed.
    With `batch_first`, it returns `[B, T, F]` and `[B, T]`.
    """
    require_function(function)
    function = transposed(function) if batch_first else function
    cases = [_sequences(lengths) for lengths in _LENGTHS]
    results = [_run(function, case) for case in cases]
    for case, got in zip(cases, results):
        if same(got, expected := _run(_pad, case)):
            continue
        shown = {f"sequence {b}": steps[:, 0] for b, steps in enumerate(case)}
        if not isinstance(got, Exception):
            which = 0 if same(got[1], expected[1]) else 1
            got, expected = (torch.atleast_3d(pair[which])[..., 0] for pair in (got, expected))
            shown |= {"expected": expected, "yours": got}
        mistake = identify(faults(_pad, _PADDING_MESSAGES), _run, cases, results)
        report = failure(mistake, got, expected, sections.PADDING, shown)
        if "yours" in shown:
            report.notes.append(f"The case shows the {('first feature', 'mask')[which]}.")
        return report
    return Report(True, f"All {len(cases)} cases are right.")


def check_masked_mean(function: Callable) -> Report:
    """Check `function(values, mask)`, which averages a loss `[T, B]` over its real steps.

    `mask` is `[T, B]`, bool, true on real steps. Each of them should count once.

    Example:
        >>> check_masked_mean(lambda values, mask: (values * mask).mean()).mistake
        'divided by all cells'
    """
    cases = []
    for lengths in _LENGTHS:
        padded, mask = _pad(_sequences(lengths))
        cases.append({"values": torch.where(mask, padded[..., 0], 100), "mask": mask})
    report = compare(function, _mean, faults(_mean, _MEAN_MESSAGES), cases, sections.MASKS)
    if not report.ok:
        return report
    values, mask = cases[-1].values()
    leaf = values.clone().requires_grad_()
    gradient = attempt(lambda v: torch.autograd.grad(function(v, mask), v)[0], leaf)
    if not same(gradient, expected := mask / mask.sum()):
        message = (
            "The mean is right, but its gradient is not. Each real step should get an equal "
            "share, and padding none. Look for `item()`, `detach()` or NumPy."
        )
        shown = {"mask": mask, "expected": expected}
        shown |= {"yours": gradient} if isinstance(gradient, Tensor) else {}
        return Report(False, message, "gradient lost", sections.MASKS, shown)
    spoiled = attempt(function, values.masked_fill(~mask, torch.nan), mask)
    if not same(spoiled, _mean(values, mask)):
        report.notes.append(
            "NaN in the padding reaches the result, since 0 * NaN is NaN. "
            "`torch.where(mask, values, 0)` keeps it out."
        )
    return report


def _sequences(lengths: tuple[int, ...]) -> list[Tensor]:
    """Numbered steps. In the larger cases one is all zeros, so that it looks like padding."""
    numbers = torch.arange(1.0, sum(lengths) + 1)
    steps = numbers[:, None] + 100 * torch.arange(_FEATURES)
    steps[4:5] = 0
    return list(steps.split(list(lengths)))


def _run(function: Callable, sequences: list[Tensor]) -> Any:
    """The padded steps and the mask, without the differences that do not matter."""

    def tidy(given: list[Tensor]) -> tuple[Tensor, Tensor]:
        padded, mask = unpack(function(given), "padded", "mask")
        padded, mask = as_tensor(padded, "padded"), as_tensor(mask, "mask") != 0
        if padded.dim() != 3 or mask.shape != padded.shape[:2]:
            shapes = f"{list(padded.shape)} and {list(mask.shape)}"
            raise BadResult(f"padded should be [T, B, F] and mask [T, B], but they are {shapes}.")
        longest = max(map(len, sequences))
        if mask.shape[1] == len(sequences) and not mask[longest:].any():
            padded, mask = padded[:longest], mask[:longest]
        real = _pad(sequences)[1]
        keep = mask & real if mask.shape == real.shape else mask
        return torch.where(keep[..., None], padded, 0), mask

    return attempt(tidy, sequences)


def _pad(sequences: list[Tensor], fault: str = "") -> tuple[Tensor, Tensor]:
    """The definition, with the one `fault` that is named."""
    if fault == "sorted by length":
        sequences = sorted(sequences, key=len, reverse=True)
    if fault == "cut to the shortest":
        sequences = [steps[: min(map(len, sequences))] for steps in sequences]
    if fault == "padding first":
        padded, mask = _pad([steps.flip(0) for steps in sequences])
        return padded.flip(0), mask.flip(0)
    padded, lengths = pad_sequence(sequences), torch.tensor([len(s) for s in sequences])
    rows = torch.arange(len(padded))[:, None]
    mask = {
        "mask inverted": rows >= lengths,
        "mask all true": rows < lengths + len(padded),
        "mask too long": rows <= lengths,
        "mask too short": rows < lengths - 1,
        "mask read from the values": padded.any(-1),
    }.get(fault, rows < lengths)
    return (padded.transpose(0, 1), mask.T) if fault == "batch first" else (padded, mask)


def _mean(values: Tensor, mask: Tensor, fault: str = "") -> Tensor:
    real = values * mask
    return {
        "mask unused": values.mean(),
        "divided by all cells": real.mean(),
        "padding summed": values.sum() / mask.sum(),
        "sum, not mean": real.sum(),
        "divided by sequences": real.sum() / mask.shape[1],
        "mean of means": (real.sum(0) / mask.sum(0)).mean(),
        "mask inverted": values[~mask].sum() / mask.sum(),
        "zeros not counted": real.sum() / real.count_nonzero(),
    }.get(fault, values[mask].mean())


_PADDING_MESSAGES = {
    "batch first": "Time and batch are swapped. Time comes first: [T, B, F].",
    "mask inverted": "The mask is true on padding. It should be true on real steps.",
    "mask all true": "The mask is true everywhere. Build it from the lengths before padding.",
    "mask too long": "The mask takes in one step of padding. Compare with `< length`, not `<=`.",
    "mask too short": "The mask leaves out each sequence's last step, which often holds the "
    "reward.",
    "mask read from the values": "A real step that is all zeros is taken for padding. Build the "
    "mask from the lengths.",
    "padding first": "The padding comes before the steps, so the memory reads it first. Put it "
    "after them.",
    "sorted by length": "The sequences are sorted by length, so they no longer line up with "
    "their first states. Keep their order.",
    "cut to the shortest": "Long sequences are cut to the shortest. Pad the short ones to the "
    "longest.",
}
_MEAN_MESSAGES = {
    "mask unused": "The padding is averaged too. Use the mask.",
    "divided by all cells": "The padding is zeroed but still counted, so more padding means a "
    "smaller loss. Divide by `mask.sum()`.",
    "padding summed": "The count is right, but the padding's values are in the sum. Zero them "
    "first.",
    "sum, not mean": "This is the sum. Divide by `mask.sum()`.",
    "divided by sequences": "The sum is divided by the number of sequences. Divide by "
    "`mask.sum()`.",
    "mean of means": "Each sequence counts once, so a step in a short one weighs more, and where "
    "you cut changes the loss. Take one mean over all real steps.",
    "mask inverted": "The real steps are zeroed, and the padding is kept. `mask` is true on real "
    "steps.",
    "zeros not counted": "A real step whose loss is 0 is not counted. Divide by `mask.sum()`.",
}
