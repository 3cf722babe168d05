"""Compare a reader's function with a right one, and then with known wrong ones."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnrl_lessons.checks.report import Report, close

NUMBERS = (Tensor, np.ndarray, np.number, np.bool_, int, float)


@dataclass(frozen=True)
class Mistake:
    """A known way to be wrong. Code that gives what `function` gives has likely made it."""

    name: str
    function: Callable
    message: str
    section: str = ""


def faults(function: Callable, messages: dict[str, str]) -> list[Mistake]:
    """The mistakes that a right `function` makes when it is given one's name as `fault=`."""
    return [Mistake(name, partial(function, fault=name), text) for name, text in messages.items()]


class BadResult(Exception):
    """The reader's function returned something of the wrong kind."""


def attempt(function: Callable, *arguments: Any) -> Any:
    """The result, or the exception. The arguments are copied, in case it writes into them."""
    try:
        return function(*copy.deepcopy(arguments))
    except Exception as error:
        return error


def as_tensor(value: Any, name: str) -> Tensor:
    """Accept a tensor, an array or a list of numbers."""
    try:
        return torch.as_tensor(value.copy() if hasattr(value, "strides") else value).detach()
    except (TypeError, ValueError, RuntimeError):
        raise BadResult(f"{name} should be a tensor, but is a {type(value).__name__}.") from None


def unpack(result: Any, *names: str) -> Any:
    """`result`, if it has one part for each name."""
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise BadResult(f"It should return ({', '.join(names)}), but returned {_kind(result)}.")
    return result


def same(got: Any, expected: Any) -> bool:
    """Whether two numbers, tensors or sequences of them agree. An exception agrees with nothing."""
    if isinstance(expected, tuple | list):
        got = got.tolist() if isinstance(got, Tensor | np.ndarray) else got
        alike = isinstance(got, tuple | list) and len(got) == len(expected)
        return alike and all(map(same, got, expected))
    if isinstance(got, NUMBERS) and isinstance(expected, NUMBERS):
        a, b = as_tensor(got, "got"), as_tensor(expected, "expected")
        return a.shape == b.shape and bool(close(a, b).all())
    plain = not any(isinstance(each, (Exception, *NUMBERS)) for each in (got, expected))
    return plain and bool(got == expected)


def identify(
    mistakes: Iterable[Mistake],
    run: Callable[[Callable, Any], Any],
    cases: Sequence[Any],
    results: Sequence[Any],
) -> Mistake | None:
    """The first mistake for which `run(its function, case)` gives all these results."""
    pairs = list(zip(cases, results))
    return next((m for m in mistakes if all(same(r, run(m.function, c)) for c, r in pairs)), None)


def failure(
    mistake: Mistake | None, got: Any, expected: Any, section: str, case: dict[str, Tensor]
) -> Report:
    """The report for a case whose result was `got`: a tensor or an exception."""
    if isinstance(got, BadResult):
        message = str(got)
    elif isinstance(got, Exception):
        message = f"Your code raised {type(got).__name__}: {got}"
    elif got.shape != expected.shape:
        message = f"The shape should be {list(expected.shape)}, but is {list(got.shape)}."
    else:
        message = "The result is wrong, and not in a way that this check knows."
    if mistake is None:
        return Report(False, message, None, section, case)
    return Report(False, mistake.message, mistake.name, mistake.section or section, case)


def compare(
    function: Callable,
    right: Callable,
    mistakes: Iterable[Mistake],
    cases: Sequence[dict[str, Any]],
    section: str,
) -> Report:
    """Check a function that returns one tensor. `cases` hold its arguments, smallest first."""
    require_function(function)

    def run(each: Callable, case: dict[str, Any]) -> Any:
        return attempt(lambda *given: as_tensor(each(*given), "The result"), *case.values())

    results = [run(function, case) for case in cases]
    for case, got in zip(cases, results):
        if not same(got, expected := run(right, case)):
            shown = {name: value for name, value in case.items() if isinstance(value, Tensor)}
            shown |= {"expected": expected} | ({"yours": got} if isinstance(got, Tensor) else {})
            return failure(identify(mistakes, run, cases, results), got, expected, section, shown)
    return Report(True, f"All {len(cases)} cases are right.")


def require_function(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"A check takes your function itself, got {_kind(function)}.")


def _kind(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    return "None" if value is None else f"a {type(value).__name__}"
