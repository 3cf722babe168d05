"""Exercises that check themselves, and say what went wrong."""

import inspect
import linecache
import runpy
import textwrap
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor

from rnnrl_lessons.checks import comparing
from rnnrl_lessons.checks.comparing import NUMBERS, Mistake, identify, same
from rnnrl_lessons.checks.report import close
from rnnrl_lessons.figures import show, tensors


@dataclass
class Verdict:
    """What became of an attempt. If it was wrong, also the first case that showed it."""

    status: Literal["right", "wrong", "untouched"]
    message: str
    arguments: dict[str, Any] = field(default_factory=dict)
    expected: Any = None
    got: Any = None


@dataclass
class Exercise:
    """A function for the reader to write, or a value to predict.

    Args:
        answer: A function that gives the right result, or the right value.
        cases: For a function, the tuples of arguments to try it on, simplest first.
        mistakes: Typical wrong answers, of the same kind as `answer`, each under the words that
            explain it. An attempt that behaves like one gets its explanation.
        gradients: Also compare the gradients of the result, a tensor, by those arguments that
            require them.

    Example:
        >>> doubling = Exercise(lambda x: 2 * x, [(2,), (3,)], {"That squares.": lambda x: x * x})
        >>> @doubling.check
        ... def double(x):
        ...     return x**2
        Not yet. That squares.
          x = 3
          expected = 6
          yours = 9
    """

    answer: Any = field(repr=False)
    cases: Sequence[tuple] = field(default=(), repr=False)
    mistakes: dict[str, Any] = field(default_factory=dict, repr=False)
    gradients: bool = False
    verdict: Verdict | None = field(default=None, init=False, repr=False)
    """Of the latest attempt."""

    def check(self, attempt: Any, *more: Any) -> Any:
        """Judge an attempt and print why. It never raises, so Run All goes on.

        Use it as a decorator on a function, or call it with a predicted value. `...`, given or
        returned, means that the reader has not begun. Several values are taken as a list.
        """
        attempt = [attempt, *more] if more else attempt
        self.verdict = verdict = self.judge(attempt)
        print(verdict.message)
        if verdict.status == "wrong" and verdict.expected is not None:
            _show_case(verdict)
        return attempt if callable(attempt) else None

    def judge(self, attempt: Any) -> Verdict:
        """Like `check`, but silent."""
        if not callable(self.answer):
            return self._judge_value(attempt)
        if not self.cases:
            raise ValueError("An Exercise whose answer is a function needs cases.")
        results = [self._run(attempt, case) for case in self.cases]
        if errors := [result for result in results if isinstance(result, Exception)]:
            return _raised(errors[0], attempt)
        if all(result[0] is ... for result in results):
            return _UNTOUCHED
        for case, got in zip(self.cases, results):
            if same(got, expected := self._run(self.answer, case)):
                continue
            part = next(i for i, pair in enumerate(zip(got, expected)) if not same(*pair))
            why = _GRADIENT if part else _difference(got[0], expected[0])
            why = self._explain(self._run, self.cases, results) or why
            arguments = dict(inspect.signature(attempt).bind(*case).arguments)
            if part and not why.endswith(_GRADIENT):
                why += " The tables show gradients, and not outputs."
            return Verdict("wrong", f"Not yet. {why}", arguments, expected[part], got[part])
        return Verdict("right", "Right, in every case tried.")

    def _judge_value(self, attempt: Any) -> Verdict:
        if attempt is ...:
            return _UNTOUCHED
        if same(attempt, self.answer):
            return Verdict("right", "Right.")
        why = self._explain(lambda value, _: value, [()], [attempt])
        return Verdict("wrong", f"Not yet. {why or 'Open the hint, and try again.'}")

    def _explain(self, run: Callable, cases: Sequence[tuple], results: list) -> str | None:
        known = (Mistake(why, wrong, why) for why, wrong in self.mistakes.items())
        mistake = identify(known, run, cases, results)
        return mistake.message if mistake else None

    def _run(self, function: Callable, case: tuple) -> Any:
        """The result, followed by its gradients if they count. Or else the exception."""

        def call(*arguments: Any) -> tuple:
            result = function(*arguments)
            if not (self.gradients and isinstance(result, Tensor)):
                return (result,)
            leaves = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
            if not result.requires_grad:
                return result, *map(torch.zeros_like, leaves)
            weights = torch.linspace(1, 2, result.numel()).view(result.shape)
            return result, *torch.autograd.grad(result, leaves, weights, materialize_grads=True)

        return comparing.attempt(call, *case)


@dataclass
class Lab:
    """The reader predicts a number, changes a program, trains it, and explains the result.

    Args:
        low, high: Where the number lies once the change is made, on any seed.
        otherwise: What to say about any other number. The unchanged program must give one.
        reasons: Explanations to choose from, each with what is wrong with it, or else `""`.
        bug: A diff for the reader to find.
    """

    low: float = field(repr=False)
    high: float = field(repr=False)
    otherwise: str = field(repr=False)
    reasons: dict[str, str] = field(repr=False)
    bug: str = field(default="", repr=False)
    verdict: Verdict | None = field(default=None, init=False, repr=False)

    def check(self, prediction: Any) -> Callable[[Callable], Callable]:
        """A decorator for a function without arguments. It is run once there is a prediction."""

        def run(experiment: Callable) -> Callable:
            self.verdict = self.judge(experiment, prediction)
            print(self.verdict.message)
            return experiment

        return run

    def judge(self, experiment: Callable, prediction: Any) -> Verdict:
        if not isinstance(prediction, int | float):
            return Verdict("untouched", "Your turn: predict a number, then make the change.")
        try:
            result = torch.as_tensor(experiment()).double().item()
        except (Exception, SystemExit) as error:  # the programs refuse bad input by exiting
            return _raised(error, experiment)
        if not self.low <= result <= self.high:
            return Verdict("wrong", f"Not yet. Your run gave {result:.2f}. {self.otherwise}")
        fate = "as you predicted" if self.low <= prediction <= self.high else "to your surprise"
        lines = [f"Right. Your run gave {result:.2f}, {fate}. Why?"]
        lines += [f"  {letter}. {reason}" for letter, reason in zip("abcd", self.reasons)]
        lines += ['Answer in a new cell, as in exercises.lab.explain("a").']
        return Verdict("right", "\n".join(lines))

    def explain(self, letter: str) -> None:
        """Say whether one of the reasons that `check` has listed is the right one."""
        faults = dict(zip("abcd", self.reasons.values()))
        fault = faults.get(str(letter).lower(), f"Give one of the letters {', '.join(faults)}.")
        print(f"Not yet. {fault}" if fault else "Right.")


_UNTOUCHED = Verdict("untouched", "Your turn: replace the ... and run this cell again.")
_GRADIENT = "The values are right, but their gradient is not. Here is the gradient."
_CONTROL_CLEARED = "The control did not fail the bar, so this run does not show the effect."
_MAY_BE_CHANCE = (
    "If you changed a setting, that may be what you have found out. If not, it may be chance: "
    "another CPU rounds differently, which acts like another seed. Try a few other seeds, and "
    "please report it if they miss too. The rest of the chapter will still run."
)


def notebooks_folder() -> Path:
    """Where the chapters are. A wheel carries them inside the package, a checkout beside it."""
    package = Path(__file__).parent
    return next(p for p in (package / "notebooks", package.parent / "notebooks") if p.is_dir())


def for_chapter(number: int | str) -> SimpleNamespace:
    """The exercises of one of the book's chapters, or of an appendix such as `"a"`, by name.

    They come from the installed package, so that a chapter's own text holds no answers.
    """
    name = f"appendix_{number}" if str(number).isalpha() else f"chapter_{number:02}"
    file = notebooks_folder() / "answers" / f"{name}.py"
    if not file.is_file():
        raise ValueError(f"This release has no chapter {number}. Upgrade rnnrl-lessons.")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        names = runpy.run_path(str(file))
    return SimpleNamespace(**{k: v for k, v in names.items() if isinstance(v, Exercise | Lab)})


def _raised(error: BaseException, attempt: Any) -> Verdict:
    """Names the deepest line of the reader's own that the error passed through.

    That may be a line of a diff, which runs as a part of the edited program.
    """
    file = getattr(getattr(attempt, "__code__", None), "co_filename", "")
    frames = traceback.extract_tb(error.__traceback__)
    ran = [(frame.filename, frame.lineno, frame.line) for frame in frames]
    if isinstance(error, SyntaxError):
        ran.append((error.filename or "", error.lineno, (error.text or "").strip()))
    where, cell = "", linecache.getlines(file)
    for source, number, code in ran:
        if source == file:
            where = f"\nIt came from line {number}: {code}"
        elif code and ", edit " in source:
            added = (n for n, text in enumerate(cell, 1) if "+ " in text and code in text)
            place = f"line {own}" if (own := next(added, 0)) else "this line of the program"
            where = f"\nIt came from {place}: {code}"
    return Verdict("wrong", f"Not yet. Your code raised {type(error).__name__}: {error}{where}")


def _difference(got: Any, expected: Any) -> str:
    if got is None:
        return "Your function returned nothing: is a `return` missing?"
    if isinstance(expected, Tensor) and not isinstance(got, NUMBERS):
        return f"The result should be a tensor, but it is a {type(got).__name__}."
    if isinstance(expected, Tensor) and isinstance(got, Tensor) and got.shape != expected.shape:
        return f"The shape should be {list(expected.shape)}, but it is {list(got.shape)}."
    return "Here is a case where it differs."


def _show_case(verdict: Verdict) -> None:
    """Draw the tensors of the failing case, and print the rest."""
    expected, got = verdict.expected, verdict.got
    named = {**verdict.arguments, "expected": expected, "yours": got}
    drawn = {k: v for k, v in named.items() if isinstance(v, Tensor) and v.dim() and v.numel()}
    drawn = {name: tensor for name, tensor in drawn.items() if not tensor.is_complex()}
    for name, value in named.items():
        if name not in drawn:
            print(f"  {name} = {value!r}")
    if drawn:
        comparable = {"expected", "yours"} <= drawn.keys() and got.shape == expected.shape
        wrong = ~close(got, expected) if comparable else None
        show(tensors(drawn, wrong), alt=f"The failing case: {', '.join(drawn)}.")


def claim(
    statement: str,
    holds: Any,
    *,
    above: float | None = None,
    below: float | None = None,
    control: Any = None,
) -> None:
    """Print whether something that a chapter says is true.

    An exact check gives a bool, and stops the chapter if that is false. A claim about training
    gives a number and a bar. It can miss by chance, so a miss is explained and the chapter goes on.

    Args:
        statement: For a number, a sentence with a `{}` for it, and another for the control.
            Without any, the numbers get a line of their own.
        holds: The bool, or the number that was measured.
        above, below: The bar that the number must clear. Give one of them.
        control: The same measure with one feature off. It must not clear the bar.

    Example:
        >>> claim("It lasts {:.0f} steps, and without memory {:.0f}.", 487.2, above=250, control=44)
        measured: It lasts 487 steps, and without memory 44.
    """
    if above is None and below is None and control is None:
        print(f"{statement}: {bool(holds)}")
        if not holds:
            raise AssertionError(
                f"This did not hold: {statement}. If you changed a setting, that may be what you "
                "have found out. If not, please report it."
            )
        return
    bars = [(side, bar) for side, bar in ((1, above), (-1, below)) if bar is not None]
    if len(bars) != 1:
        raise ValueError("A claim about a number needs one bar: give above= or below=.")
    side, bar = bars[0]
    cleared = side * (float(holds) - bar) > 0
    control_failed = control is None or side * (float(control) - bar) <= 0
    numbers = [float(each) for each in (holds, control) if each is not None]
    if "{" in statement:
        print("measured:", statement.format(*numbers))
    else:
        print(f"{statement}: {cleared and control_failed}")
        print("measured:", ", against ".join(f"{number:.4g}" for number in numbers))
    if not (cleared and control_failed):
        fault = _CONTROL_CLEARED if cleared else "The number did not clear the bar."
        print(textwrap.fill(f"Missed. The bar is {bar:.4g}. {fault} {_MAY_BE_CHANCE}", 88))
