"""Check a function that runs an RNN across episode starts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from rnnrl_lessons.checks import sections
from rnnrl_lessons.checks.comparing import (
    BadResult,
    Mistake,
    as_tensor,
    attempt,
    failure,
    faults,
    identify,
    require_function,
    same,
    unpack,
)
from rnnrl_lessons.checks.conventions import FLAGS, layout_note, translated
from rnnrl_lessons.checks.report import Report

_FEATURES, _HIDDEN = 4, 6
# Each string is a column of `starts`. All the smallest patterns are tried before these.
_LARGER = [
    ["0100"],
    ["010", "000"],
    ["000", "000", "010"],
    ["00100", "01010", "00000"],
    ["0101001", "1000100"],
    ["10011", "11111", "00001"],
    ["00000", "00000"],
]


@dataclass(eq=False)
class _Case:
    rnn: nn.RNNBase
    inputs: Tensor
    state: tuple[Tensor, ...] | None
    starts: Tensor


def check_unroll(
    function: Callable, *, batch_first: bool = False, flags: str | None = None
) -> Report:
    """Check `function(rnn, inputs, state, starts)`, which should do what `unroll` does.

    It is given an `nn.LSTM` or an `nn.GRU` of one or two layers, `inputs` `[T, B, F]`, torch's
    `state` or `None`, and `starts` `[T, B]`. Its outputs, its final state and their gradients
    are compared with the masked loop's. A function that serves only one of the two modules, or
    refuses `None`, passes with a note.

    Args:
        batch_first: It takes and returns `[B, T, ...]`.
        flags: What its last argument is: `"starts"`, `"dones"` (true on an episode's last step)
            or `"masks"` (0 on its first). By default starts. Code that is right for another kind
            then fails, since that is also a common bug, but the report says which kind fits.

    Example:
        >>> check_unroll(lambda rnn, inputs, state, starts: rnn(inputs, state)).mistake
        'never cleared'
    """
    require_function(function)
    if flags is not None and flags not in FLAGS:
        raise ValueError(f"flags must be one of {list(FLAGS)}, got {flags!r}.")
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        cases = list(_cases())
        report = _check(_as_unroll(function, batch_first, flags or "starts", cases), cases)
        for other in ("dones", "masks") if flags is None and not report.ok else ():
            if _check(_as_unroll(function, batch_first, other, cases), cases).ok:
                report.message = (
                    f"Your code is right if its flags are {other}: {FLAGS[other]}. If that is what "
                    f"you give it, say so with flags={other!r}. If you give it starts, read on. "
                    f"{report.message}"
                )
    if not report.ok:
        report.notes.append(layout_note(batch_first))
    return report


def _as_unroll(function: Callable, batch_first: bool, flags: str, cases: list[_Case]) -> Callable:
    """Its flags may have to be floats, and its module batch first. Take the way that does best."""
    tried = [case for case in cases if case.starts.shape == (5, 3) and not case.starts[0, 0]]

    def merit(unroll: Callable) -> tuple[bool, bool]:
        pairs = [(_run_outputs(unroll, case), _run_outputs(_loop, case)) for case in tried]
        return any(same(*pair) for pair in pairs), any(isinstance(x, Tensor) for x, _ in pairs)

    ways = product((False, True), (True, False) if batch_first else (False,))
    return max((translated(function, batch_first, flags, *way) for way in ways), key=merit)


def _check(function: Callable, cases: list[_Case]) -> Report:
    cases, notes = _served(function, cases)
    for part in (_outputs, _final_state, _gradients):
        if (report := part(function, cases)) is not None:
            return report
    if _leaks_nan(function, cases[0].rnn):
        notes.append(
            "NaN in one episode reaches the next, since 0 * NaN is NaN. To keep it out, clear "
            "the state with `torch.where` or `masked_fill`."
        )
    return Report(True, f"All {len(cases)} cases match the masked loop.", notes=notes)


def _cases() -> Iterator[_Case]:
    shapes = [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)]
    small = [torch.tensor(f).view(T, B) for T, B in shapes for f in product((0, 1), repeat=T * B)]
    larger = [torch.tensor([list(map(int, column)) for column in each]).T for each in _LARGER]
    for kind in (nn.LSTM, nn.GRU):
        one, two = kind(_FEATURES, _HIDDEN), kind(_FEATURES, _HIDDEN, 2)
        patterns = [(one, small if kind is nn.LSTM else small[:14]), (two, small[1:2] + larger)]
        for rnn, starts in ((rnn, starts) for rnn, group in patterns for starts in group):
            yield (case := _case(rnn, starts.contiguous().bool()))
        yield replace(case, state=None, starts=case.starts | (torch.arange(5) == 2)[:, None])


def _case(rnn: nn.RNNBase, starts: Tensor) -> _Case:
    T, B = starts.shape
    parts = 2 if isinstance(rnn, nn.LSTM) else 1
    state = torch.rand(parts, rnn.num_layers, B, _HIDDEN).add(0.2).round(decimals=1).unbind()
    return _Case(rnn, torch.randint(1, 10, (T, B, _FEATURES)) / 10, state, starts)


def _served(function: Callable, cases: list[_Case]) -> tuple[list[_Case], list[str]]:
    """Leave out the module that the function was not written for, and `None` if it refuses it."""
    raising = {case for case in cases if isinstance(_run(function, case), Exception)}
    lstm, gru = (
        {case for case in cases if isinstance(case.rnn, kind) and case.state is not None}
        for kind in (nn.LSTM, nn.GRU)
    )
    notes = []
    for name, kind, own, other in (("a GRU", nn.GRU, gru, lstm), ("an LSTM", nn.LSTM, lstm, gru)):
        # Code for the other module may get through a few cases, such as those of one step.
        if (own & raising and not other & raising) or (own <= raising and other - raising):
            cases = [case for case in cases if not isinstance(case.rnn, kind)]
            notes.append(f"It raises for {name}, so that was not checked.")
    if {case for case in cases if case.state is None} <= raising and set(cases) - raising:
        cases = [case for case in cases if case.state is not None]
        notes.append("It raises for state=None, so that was not checked.")
    return cases, notes


def _call(function: Callable, case: _Case) -> tuple[Tensor, ...]:
    """The outputs, then each part of the final state. The function gets copies to spoil."""
    parts = None if case.state is None else tuple(part.clone() for part in case.state)
    state = parts[0] if parts is not None and len(parts) == 1 else parts
    result = function(case.rnn, case.inputs.clone(), state, case.starts.clone())
    outputs, final = unpack(result, "outputs", "state")
    results = (outputs, *(final if isinstance(final, tuple | list) else [final]))
    if not all(isinstance(each, Tensor) for each in results):
        raise BadResult("The outputs should be a tensor, and the state one or a pair of them.")
    return results


def _run(function: Callable, case: _Case) -> Any:
    return attempt(lambda: tuple(as_tensor(each, "") for each in _call(function, case)))


def _run_outputs(function: Callable, case: _Case) -> Any:
    result = _run(function, case)
    return result if isinstance(result, Exception) else result[0]


def _outputs(function: Callable, cases: list[_Case]) -> Report | None:
    results = [_run_outputs(function, case) for case in cases]
    wrong = [not same(got, _run_outputs(_loop, case)) for case, got in zip(cases, results)]
    if not any(wrong):
        return None
    # One mistake can be written in ways that differ in the first and last rows. So if nothing
    # matches everywhere, look again at the cases that have no start in those rows.
    ran = [i for i, got in enumerate(results) if not isinstance(got, Exception)]
    inner = [i for i in ran if not cases[i].starts[[0, -1]].any()]
    for chosen in (ran, inner):
        failing = [i for i in chosen if wrong[i]]
        picked = [cases[i] for i in chosen], [results[i] for i in chosen]
        if failing and (mistake := identify(_MISTAKES, _run_outputs, *picked)):
            break
    else:
        mistake, failing = None, [i for i, each in enumerate(wrong) if each]
    # A start with a step on each side shows a slip in time more plainly than one at an edge.
    slipped = mistake is not None and mistake.name.startswith("cleared one step")
    first = next((i for i in failing if i in inner), failing[0]) if slipped else failing[0]
    case, got = cases[first], results[first]
    return _report(mistake, case, got, _run_outputs(_loop, case), "the outputs")


def _final_state(function: Callable, cases: list[_Case]) -> Report | None:
    for case in cases:
        got, expected = _run(function, case)[1:], _run(_loop, case)[1:]
        if [part.shape for part in got] != [part.shape for part in expected]:
            wanted, found = ([list(part.shape) for part in each] for each in (expected, got))
            message = f"The parts of the final state should have shapes {wanted}, not {found}."
            return Report(False, message, None, sections.MASKED_LOOP)
        for name, yours, right in zip("hc", got, expected):
            if not same(yours, right):
                return _report(_FINAL_STATE, case, yours, right, f"the final {name}, by layer")
    return None


def _gradients(function: Callable, cases: list[_Case]) -> Report | None:
    """Of the outputs, by the inputs and the weights. The states may be detached, or not."""

    def gradients(each: Callable, case: _Case) -> tuple[Tensor, ...]:
        leaves = [case.inputs.clone().requires_grad_(), *case.rnn.parameters()]
        outputs = _call(each, replace(case, inputs=leaves[0]))[0]
        if not outputs.requires_grad:
            return tuple(torch.zeros_like(leaf) for leaf in leaves)
        return torch.autograd.grad(outputs.sum(), leaves, materialize_grads=True)

    for case in cases:
        got, expected = attempt(partial(gradients, function, case)), gradients(_loop, case)
        if isinstance(got, Exception):
            return _report(None, case, got, expected[0], "")
        if not same(got, expected):
            return _report(_GRADIENT, case, got[0], expected[0], "the gradient by the inputs")
    return None


def _leaks_nan(function: Callable, rnn: nn.RNNBase) -> bool:
    case = _case(rnn, torch.tensor([[False], [True]]))
    case.inputs[0] = torch.nan
    outputs = _run_outputs(function, case)
    return isinstance(outputs, Tensor) and bool(outputs[1].isnan().any())


def _report(mistake: Mistake | None, case: _Case, got: Any, expected: Tensor, what: str) -> Report:
    shown = {"starts": case.starts, "inputs": case.inputs[..., 0]}
    comparable = isinstance(got, Tensor) and got.shape == expected.shape
    if comparable:
        unit = int((got - expected).abs().flatten(0, 1).amax(0).argmax())
        shown |= {"expected": expected[..., unit], "yours": got[..., unit]}
    report = failure(mistake, got, expected, sections.MASKED_LOOP, shown)
    kind = f"{case.rnn.num_layers}-layer {type(case.rnn).__name__}"
    note = f"The case has a {kind}, and a state that is {'not zero' if case.state else 'None'}."
    report.notes.append(f"{note} It shows one unit of {what}." if comparable else note)
    return report


def _loop(rnn: Any, inputs: Tensor, state: Any, starts: Tensor, fault: str = "") -> Any:
    """The masked loop, with the one `fault` that is named."""
    T, B = starts.shape
    if "inputs reshaped" in fault:
        inputs = _env_major(inputs)
    if "starts reshaped" in fault:
        starts = _env_major(starts)
    lstm = isinstance(rnn, nn.LSTM)
    first = inputs.new_zeros(1 + lstm, rnn.num_layers, B, _HIDDEN)  # [h and c, layers, B, hidden]
    if state is not None and fault != "given state ignored":
        first = torch.stack(state if lstm else (state,))
    clear = _flags(starts, fault)[:, None, None, :, None].repeat(1, *first.shape[:2], 1, 1)
    if lstm and fault in ("only h cleared", "only c cleared"):
        clear[:, int(fault == "only h cleared")] = False
    if fault == "only one layer cleared":
        clear[:, :, 1:] = False
    fresh = first if fault == "cleared to the given state" else torch.zeros_like(first)
    outputs, parts = [], first
    for t in range(T):
        parts = torch.where(clear[t], fresh, first if fault == "state not carried" else parts)
        output, state = rnn(inputs[t : t + 1], parts.unbind() if lstm else parts[0])
        parts = torch.stack(state if lstm else (state,))
        outputs.append(output)
    if "outputs reshaped" in fault:
        return torch.cat(outputs).transpose(0, 1).reshape(T, B, -1), state
    return torch.cat(outputs), state


def _env_major(steps: Tensor) -> Tensor:
    """`[T, B, ...]`, flattened with time first and read back as if environments came first."""
    return steps.flatten(0, 1).unflatten(0, (steps.shape[1], -1)).transpose(0, 1)


def _flags(starts: Tensor, fault: str) -> Tensor:
    """Where the state is cleared: `[T, B]`."""
    no_row = torch.zeros_like(starts[:1])
    match fault:
        case "never cleared":
            return starts & False
        case "cleared one step late":
            return torch.cat([no_row, starts[:-1]])
        case "cleared one step early":
            return torch.cat([starts[1:], no_row])
        case "only the first row read":
            return torch.cat([starts[:1], starts[1:] & False])
        case "first row ignored":
            return torch.cat([no_row, starts[1:]])
        case "flags inverted":
            return ~starts
        case "all columns cleared":
            return starts.any(1, keepdim=True).expand_as(starts)
        case "flags used as indices":
            return (starts.long()[:, :, None] == torch.arange(starts.shape[1])).any(1)
    return starts


_MESSAGES = {
    "never cleared": "The state is never cleared, so each episode remembers the last. Zero it "
    "before every step where `starts` is true.",
    "cleared one step late": "The state is cleared one step late, as if `starts` were `done`. "
    "A start is an episode's first step: clear first, then step.",
    "cleared one step early": "The state is cleared one step early: you passed `done` where "
    "`start` is meant. Clear it just before the step where `starts` is true.",
    "only the first row read": "Only `starts[0]` is used. One call of the RNN cannot see the "
    "starts below it: loop over time, or cut the columns at their starts.",
    "first row ignored": "A start in the first row is ignored. The given state then belongs "
    "to the episode before, so clear it too.",
    "flags inverted": "The state is kept at starts and cleared elsewhere. Keep it where "
    "`starts` is false.",
    "all columns cleared": "A start in one column clears them all. Clear only its own.",
    "flags used as indices": "The flags pick columns 0 and 1, because they are integers. "
    "Index with bools.",
    "only h cleared": "Only `h` is cleared. An LSTM's state is the pair `(h, c)`: clear both.",
    "only c cleared": "Only `c` is cleared. An LSTM's state is the pair `(h, c)`: clear both.",
    "only one layer cleared": "Only the first layer is cleared. The state is "
    "[layers, B, hidden]: clear `state[:, start]`.",
    "given state ignored": "The given state is replaced by zeros. A column that begins in "
    "the middle of an episode needs it.",
    "cleared to the given state": "A new episode begins from the given state, which belongs "
    "to another one. Begin it from zeros.",
    "state not carried": "Every step begins from the given state. Pass on the state that the "
    "step before returned.",
}
_MISTAKES = faults(_loop, _MESSAGES) + [
    Mistake(
        "env-major reshape",
        partial(_loop, fault=" ".join(f"{part} reshaped" for part in parts.split())),
        "A reshape stands where a transpose belongs, so steps land in the wrong columns. Flat "
        "`[T * B]` data has time first, and `[B * T]` has one environment after another. To pass "
        "between the two, use `transpose(0, 1)`.",
    )
    for parts in (
        "inputs starts outputs",
        "inputs outputs",
        "inputs starts",
        "inputs",
        "outputs",
        "starts",
    )
]
_FINAL_STATE = Mistake(
    "final state wrong",
    _loop,
    "The outputs are right, but the final state is not. Return each column's state after its "
    "last real step: not the given one, and not one that has read padding.",
)
_GRADIENT = Mistake(
    "gradient cut",
    _loop,
    "The values are right, but the gradient is not, so the memory cannot learn what to keep. "
    "Detach the state between chunks, never between the steps of one.",
    sections.GRADIENT,
)
