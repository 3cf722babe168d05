"""Check a replay buffer by filling it with numbered steps and reading what it hands out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from rnnrl_lessons.checks import sections
from rnnrl_lessons.checks.comparing import (
    BadResult,
    as_tensor,
    attempt,
    failure,
    require_function,
    unpack,
)
from rnnrl_lessons.checks.report import Report

_COUNT = 1000  # enough that a step which can be drawn, even rarely, is
_Window = tuple[tuple[int, bool], ...]  # the number and the start flag of each real step


@dataclass
class _Case:
    lengths: tuple[int, ...]
    capacity: int
    length: int

    def __post_init__(self) -> None:
        self.newest = sum(self.lengths)
        self.wrapped = self.newest > self.capacity
        self.section = sections.RING if self.wrapped else sections.COVERAGE
        ends = zip(self.lengths, accumulate(self.lengths))
        self.episodes = [list(range(end - n + 1, end + 1)) for n, end in ends]
        self.firsts = {episode[0] for episode in self.episodes}


_CASES = [
    _Case((3,), 8, 2),
    _Case((3, 3), 12, 2),
    _Case((4, 1, 3), 16, 3),
    _Case((2, 6, 1, 4), 24, 4),
    _Case((3, 3, 3), 7, 2),
    _Case((4, 2, 5, 1, 3, 4), 8, 3),
    _Case((5, 3, 6, 4, 5), 10, 4),
]


def check_replay(function: Callable, burn_in: int = 0) -> Report:
    """Check `function(episodes, capacity, length, count)`, which fills a buffer and samples it.

    `episodes` is a list of finished episodes, each a list of step numbers that count up from 1.
    The function adds them, in order, to a new buffer for `capacity` steps of one environment,
    with the number as the observation. Then it draws `count` windows of up to `length` steps.

    It returns `(steps, starts, mask)`, each `[T, count]`: the numbers, true where the state is
    to be cleared, and true on steps that are trained on. A window may stop at an episode's end or
    run on into the next.

    If the buffer stores hidden states, return each window's first, `[count]`, as a fourth result.
    Pretend that the memory holds the last number that it read: `n - 1` goes into step `n`, and `n`
    comes out. Burn-in rows belong at the top of `steps`, with `mask` false. Say how many there are
    with `burn_in`, and training on them is caught too. The buffers hold as few as 7 steps, so use
    1 or 2.
    """
    require_function(function)
    for case in _CASES:
        drawn = attempt(partial(_draw, function), case)
        for report in _failures(drawn, case, burn_in):
            report.notes.append(
                f"The episodes were {case.episodes}, with capacity {case.capacity} and "
                f"length {case.length}."
            )
            return report
    return Report(True, f"All {len(_CASES)} cases are right.", notes=_unevenness(function))


def _draw(function: Callable, case: _Case) -> list[Tensor]:
    """The steps, starts and mask, and the states if there are any."""
    result = function(case.episodes, case.capacity, case.length, _COUNT)
    has_states = isinstance(result, tuple | list) and len(result) == 4
    names = ["steps", "starts", "mask"] + ["states"] * has_states
    parts = [as_tensor(*pair) for pair in zip(unpack(result, *names), names)]
    if any(p.dim() != 2 or p.shape != (len(parts[0]), _COUNT) for p in parts[:3]):
        shapes = ", ".join(str(list(part.shape)) for part in parts[:3])
        raise BadResult(f"Each result should be [T, count = {_COUNT}], but they are {shapes}.")
    if has_states and parts[3].numel() != _COUNT:
        raise BadResult(f"The states should be [count = {_COUNT}], not {list(parts[3].shape)}.")
    return [parts[0].nan_to_num(0, 0, 0), *parts[1:]]  # no step has the number 0


def _windows(drawn: list[Tensor]) -> list[_Window]:
    return [
        tuple((round(step), bool(start)) for step, start, real in zip(*column) if real)
        for column in zip(*(part.T.tolist() for part in drawn[:3]))
    ]


def _failures(drawn: list[Tensor] | Exception, case: _Case, burn_in: int) -> Iterator[Report]:
    """Read only the first: each test relies on those before it."""
    if isinstance(drawn, Exception):
        yield failure(None, drawn, None, sections.COVERAGE, {})
        return
    yield from _bad_windows(windows := _windows(drawn), case)
    yield from _steps_left_out(windows, case)
    yield from _burn_in_trained(drawn, burn_in)
    if len(drawn) == 4:
        yield from _wrong_states(drawn, case)


def _bad_windows(windows: list[_Window], case: _Case) -> Iterator[Report]:
    """Those that no agent ever lived through, the shortest first."""
    for window in sorted(set(windows), key=lambda window: (len(window), window)):
        if name := _fault(window, case):
            steps, starts = torch.tensor(window).T
            if name in ("episodes joined", "start misplaced"):
                expected = torch.tensor([step in case.firsts for step, _ in window])
                expected[0] = starts[0]
                shown = {"steps": steps, "expected": expected, "yours": starts}
            else:
                shown = {"starts": starts, "expected": steps[0] + torch.arange(len(steps))}
                shown = ({} if name == "unwritten rows" else shown) | {"yours": steps}
            yield Report(False, _MESSAGES[name], name, case.section, shown)


def _fault(window: _Window, case: _Case) -> str | None:
    if any(not 1 <= step <= case.newest for step, _ in window):
        return "unwritten rows"
    for (before, _), (step, start) in zip(window, window[1:]):
        if start and step in case.firsts:
            continue  # the state is cleared for a new episode, so what came before is forgotten
        if step == before:
            return "padding trained on"
        if step != before + 1:
            seam = case.wrapped and before == case.newest
            return "window crosses the head" if seam else "steps out of order"
        if start:
            return "start misplaced"
        if step in case.firsts:
            return "episodes joined"
    return None


def _steps_left_out(windows: list[_Window], case: _Case) -> Iterator[Report]:
    """Every step must be trained on. Of a buffer that has overflowed, the newest episode's."""
    episodes = case.episodes[-1:] if case.wrapped else case.episodes
    steps = torch.tensor([step for episode in episodes for step in episode])
    drawn = _counts(windows, case)[steps] > 0
    missing = set(steps[~drawn].tolist())
    if not missing:
        return
    if case.wrapped:
        name = "newest steps left out"
    elif missing <= {step for each in episodes if len(each) < case.length for step in each}:
        name = "short episodes left out"
    else:
        name = "last steps left out" if missing & {e[-1] for e in episodes} else "steps left out"
    shown = {"steps": steps, "expected": torch.ones_like(drawn), "yours": drawn}
    note = "1 marks a step that was drawn."
    yield Report(False, _MESSAGES[name], name, case.section, shown, [note])


def _burn_in_trained(drawn: list[Tensor], burn_in: int) -> Iterator[Report]:
    """The top `burn_in` rows stay out of the loss, unless an episode start has made them exact."""
    steps, starts, mask = drawn[:3]
    cold = (torch.arange(len(mask))[:, None] < burn_in) & (starts.cumsum(0) == 0)
    name, right = "burn-in trained on", mask.bool() & ~cold
    for b in (cold & mask.bool()).any(0).nonzero()[:, 0]:
        shown = {"steps": steps[:, b], "expected": right[:, b], "yours": mask[:, b]}
        yield Report(False, _MESSAGES[name], name, sections.STORED_STATES, shown)


def _wrong_states(drawn: list[Tensor], case: _Case) -> Iterator[Report]:
    """A window that begins in mid-episode needs the state that went into its top row."""
    steps, starts, mask, states = drawn
    states, burn = states.flatten(), mask.long().argmax(0)  # rows above the first that is trained
    first = steps.gather(0, burn[None])[0]
    judged = mask.any(0) & ~(starts.cumsum(0).gather(0, burn[None])[0] > 0)
    expected = first - burn - 1
    fresh = torch.isin(first - burn, torch.tensor(sorted(case.firsts))) & (states == 0)
    if not (wrong := judged & ~fresh & (states != expected)).any():
        return
    # Zeros are right at an episode's start. If one lies in these rows, only its flag is lost.
    numbers = first - burn + torch.arange(len(steps))[:, None]
    above = torch.isin(numbers, torch.tensor(sorted(case.firsts))) & (numbers <= first)
    known = {
        "state from after the step": expected + 1,
        "state from after the burn-in": first - 1,
        "states zeroed": 0 * first,
    }
    name = next((n for n, s in known.items() if (states == s)[wrong].all()), "state of another row")
    name = "start missing" if above.any(0)[wrong].all() and name == "states zeroed" else name
    b = int(wrong.nonzero()[0])
    shown = {"steps": steps[:, b], "expected": expected[b, None], "yours": states[b, None]}
    yield Report(False, _MESSAGES[name], name, sections.STORED_STATES, shown)


def _counts(windows: list[_Window], case: _Case) -> Tensor:
    """`[newest + 1]`: how often each step number was drawn."""
    steps = torch.tensor([step for window in windows for step, _ in window], dtype=torch.long)
    return steps.bincount(minlength=case.newest + 1)


def _unevenness(function: Callable) -> list[str]:
    case = _Case((9,), 16, 4)
    drawn = attempt(partial(_draw, function), case)
    if isinstance(drawn, Exception):
        return []
    windows = _windows(drawn)
    if any(_fault(window, case) for window in set(windows)):
        return []
    counts = _counts(windows, case)[1:]
    if counts.max() < 2 * counts.min():
        return []
    return [
        "Some steps are trained on over twice as often as others. To even that out, let windows "
        f"hang over the ends and mask the overhang. See {sections.COVERAGE}"
    ]


_MESSAGES = {
    "unwritten rows": "A step that was never added is trained on. Draw only from rows that have "
    "been written, and mask the padding.",
    "padding trained on": "A step is repeated to fill the window, and the mask counts the copies.",
    "window crosses the head": "A window runs from the newest step into the oldest. They are "
    "neighbours in a full ring, but not in time. Stop windows at the row written last.",
    "steps out of order": "A window's steps did not follow one another. Draw the first row at "
    "random, then take the rows after it, and keep time as the first axis.",
    "start misplaced": "`starts` is true in the middle of an episode. If it is one step early, "
    "you passed `done` where `start` is meant.",
    "episodes joined": "A window runs into the next episode with no start flag on its first step, "
    "so the memory carries over. Flag that step, or end the window before it.",
    "short episodes left out": "Episodes that are shorter than a window are never drawn. Pad them.",
    "last steps left out": "An episode's last step is never trained on, and it often holds the "
    "reward. Look for an upper bound that is one too low.",
    "newest steps left out": "Once the buffer is full, its newest steps are never drawn. Number "
    "the rows from the oldest, and wrap with `% capacity`. If your buffer keeps rows back for "
    "burn-in, test it with a burn-in of 1 or 2: this one is very small.",
    "steps left out": "Some steps are never trained on.",
    "state from after the step": "A window begins from the state that came out of its first step, "
    "so the memory reads that step twice. Store the state that went in.",
    "state from after the burn-in": "The stored state is the first learning row's, but the burn-in "
    "comes before that. Take the state of the first burn-in row.",
    "states zeroed": "A window in mid-episode begins from zeros, and not from its stored state.",
    "start missing": "An episode begins at the top of a window, or in its burn-in, and `starts` is "
    "false there. Return the flags of those rows too.",
    "burn-in trained on": "The mask is true on burn-in rows, whose state has not recovered yet. "
    "They only refresh the state, and belong outside the loss.",
    "state of another row": "A window's state belongs to another row. Index the states as you "
    "index the observations, with the same wrap round the ring.",
}
