"""Check generalised advantage estimation, above all where episodes end."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from rnnrl_lessons.checks import sections
from rnnrl_lessons.checks.comparing import Mistake, compare, faults, require_function
from rnnrl_lessons.checks.conventions import layout_note, transposed
from rnnrl_lessons.checks.report import Report

_GAMMA, _LAMBDA = 0.5, 0.8


def check_advantages(
    function: Callable, *, batch_first: bool = False, time_limits: bool = True
) -> Report:
    """Check `function(rewards, values, next_values, terminated, truncated, gamma, lam)`.

    The tensors are `[T, B]`, and it returns the advantages `[T, B]`, not normalised.
    `next_values[t]` is the value of what step `t` led to. Within an episode that is
    `values[t + 1]`; where one ended, it is the value of its final observation.

    Args:
        batch_first: It takes and returns `[B, T]`.
        time_limits: False leaves out the cases with truncation, for code with one `done` flag.

    Example:
        >>> from rnnrl_lessons.buffers.rollout import gae
        >>> check_advantages(gae).ok
        True
    """
    require_function(function)
    cases = [case for case in _cases() if time_limits or not case["truncated"].any()]
    cases += (
        [] if time_limits else [_case(torch.tensor([[0, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1]]))]
    )
    tested = transposed(function) if batch_first else function
    report = compare(tested, _gae, _MISTAKES, cases, sections.ADVANTAGES)
    if not report.ok:
        report.notes += [
            f"The cases have gamma = {_GAMMA} and lam = {_LAMBDA}.",
            layout_note(batch_first),
        ]
    return report


def _cases() -> Iterator[dict[str, Any]]:
    """Each step goes on (0), terminates (1), is truncated (2), or both at once (3)."""
    columns = [[[kind] for kind in kinds] for T in (1, 2) for kinds in product(range(4), repeat=T)]
    wide = [[[0, 1], [0, 0]], [[0, 1, 0], [2, 0, 0], [0, 0, 3], [0, 2, 0], [1, 0, 0]]]
    return (_case(torch.tensor(kinds)) for kinds in columns + wide)


def _case(kinds: Tensor) -> dict[str, Any]:
    numbers = torch.arange(1.0, kinds.numel() + 1).view_as(kinds)
    next_values = 10 * numbers
    values = 4 * numbers
    values[1:] = torch.where(kinds[:-1] == 0, next_values[:-1], values[1:])
    return {
        "rewards": numbers,
        "values": values,
        "next_values": next_values,
        "terminated": kinds % 2 == 1,
        "truncated": kinds >= 2,
        "gamma": _GAMMA,
        "lam": _LAMBDA,
    }


def _gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
    fault: str = "",
) -> Tensor:
    """The definition, with the one `fault` that is named."""
    if fault == "ending read from the next row":
        terminated, truncated = (torch.cat([f[1:], f[:1] & False]) for f in (terminated, truncated))
    if fault == "next episode's value":
        next_values = torch.cat([values[1:], next_values[-1:]])
    if fault == "no bootstrap at the bottom":
        next_values = torch.cat([next_values[:-1], 0 * values[:1]])
    ended, never = terminated | truncated, torch.zeros_like(terminated)
    no_bootstrap, no_sum = {
        "truncation taken for termination": (ended, ended),
        "truncation ignored": (terminated, terminated),
        "bootstrap after termination": (never, ended),
        "sum crosses episodes": (terminated, never),
        "endings ignored": (never, never),
        "truncation outranks termination": (terminated & ~truncated, ended),
    }.get(fault, (terminated, ended))
    errors = rewards + gamma * next_values * ~no_bootstrap - values
    decay = {"gamma missing": lam, "lambda missing": gamma}.get(fault, gamma * lam)
    advantages, running = torch.zeros_like(errors), torch.zeros_like(errors[0])
    for t in range(len(errors))[:: 1 if fault == "runs forwards" else -1]:
        advantages[t] = running = errors[t] + decay * running * ~no_sum[t]
    return advantages + values if fault == "returns, not advantages" else advantages


def _late(*case: Any, one_flag: bool, from_values: bool, last_row_right: bool) -> Tensor:
    """GAE that reads the flag of the step before, in one of the ways to write that."""
    rewards, values, next_values, terminated, truncated, *rest = case
    flags = [terminated | truncated, truncated & False] if one_flag else [terminated, truncated]
    late = [torch.cat([flag[:1] & False, flag[:-1]]) for flag in flags]
    if last_row_right:
        late = [torch.cat([new[:-1], old[-1:]]) for new, old in zip(late, flags)]
    if from_values:
        next_values = torch.cat([values[1:], next_values[-1:]])
    return _gae(rewards, values, next_values, late[0], late[1], *rest)


_MESSAGES = {
    "truncation taken for termination": "A time limit stops the bootstrap, as if the task had "
    "ended. Drop the next value only where `terminated` is true.",
    "truncation ignored": "The sum runs on past a time limit, into the next episode. Stop it "
    "where `terminated | truncated` is true.",
    "bootstrap after termination": "A terminal step is given the next value, though nothing "
    "follows it. Drop that value where `terminated` is true.",
    "sum crosses episodes": "The next episode's advantages are added to this one's. Stop the "
    "sum where `terminated | truncated` is true.",
    "endings ignored": "Neither flag has any effect. `terminated` stops the bootstrap, and "
    "either flag stops the sum.",
    "truncation outranks termination": "A step that is both terminated and truncated "
    "bootstraps. The task ended, so it must not.",
    "ending read from the next row": "Endings take effect one step early. `terminated[t]` "
    "belongs to step t; it is `starts` that must be read at t + 1.",
    "next episode's value": "A time limit bootstraps from `values[t + 1]`, which belongs to "
    "the next episode. Use `next_values[t]`, the value of the final observation.",
    "no bootstrap at the bottom": "The last row has no next value. The rollout ends there, "
    "but the episode may not: bootstrap from `next_values[-1]`.",
    "gamma missing": "The sum decays by `lam`. It should decay by `gamma * lam`.",
    "lambda missing": "The sum decays by `gamma`. It should decay by `gamma * lam`.",
    "runs forwards": "The sum runs forwards in time. Begin at the last row.",
    "returns, not advantages": "These are the returns. Subtract `values`.",
}
_MISTAKES = faults(_gae, _MESSAGES) + [
    Mistake(
        "dones[t] for dones[t + 1]",
        partial(_late, one_flag=a, from_values=b, last_row_right=c),
        "Endings take effect one step late. If `dones[t]` is stored beside the observation that "
        "follows an ending, as in CleanRL, then step t is ended by `dones[t + 1]`.",
    )
    for a, b, c in product((False, True), repeat=3)
]
