import sys

import pytest
import torch

from rnnrl_lessons import exercises
from rnnrl_lessons.exercises import Exercise


@pytest.fixture
def exercise():
    steps = torch.arange(1.0, 7).view(3, 2)
    return Exercise(lambda x: x.cumsum(0), [(steps,)], {"Wrong axis.": lambda x: x.cumsum(1)})


@pytest.mark.parametrize(
    ("attempt", "status", "words"),
    [
        (lambda x: torch.ones(3, 3).tril() @ x, "right", "Right"),
        (lambda x: ..., "untouched", "Your turn"),
        (lambda x: x.cumsum(-1), "wrong", "Wrong axis."),
        (lambda x: x.cumsum(0)[..., None], "wrong", "should be [3, 2], but it is [3, 2, 1]"),
        (lambda x: None, "wrong", "`return` missing"),
        (lambda x: "no", "wrong", "it is a str"),
        (lambda x: x * torch.nan, "wrong", "differs"),
        (lambda x: x[9], "wrong", "raised IndexError"),
    ],
)
def test_an_attempt_is_explained_and_never_raises(exercise, attempt, status, words, capsys):
    assert exercise.check(attempt) is attempt
    assert exercise.verdict.status == status
    assert words in capsys.readouterr().out


def test_an_attempt_cannot_spoil_the_cases(exercise):
    assert exercise.judge(lambda x: x.zero_()).status == "wrong"


def test_the_picture_outlines_the_wrong_cells(exercise, monkeypatch):
    shown = []
    monkeypatch.setattr(exercises, "show", lambda figure, alt: shown.append(figure))
    exercise.check(lambda x: x)  # right in the top row only
    outlines = shown[0].axes[-1].findobj(lambda artist: artist.get_gid() == "wrong")
    assert sorted(tuple(o.get_center()) for o in outlines) == [(0, 1), (0, 2), (1, 1), (1, 2)]


def test_a_wrong_prediction_does_not_give_the_answer_away(capsys):
    exercise = Exercise([17, 4], mistakes={"Swapped.": [4, 17]})
    for attempt in (..., (4, 17), 3, [17], torch.tensor([17, 4])):
        exercise.check(attempt)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["Your", "Not", "Not", "Not", "Right."]
    assert "Swapped." in lines[1] and "17" not in "".join(lines)


def test_a_false_claim_stops_the_chapter(capsys):
    exercises.claim("It learns", torch.tensor(True))
    with pytest.raises(AssertionError, match="It forgets"):
        exercises.claim("It forgets", False)
    assert capsys.readouterr().out == "It learns: True\nIt forgets: False\n"


@pytest.mark.parametrize(
    ("number", "bars", "fault"),
    [
        (5, {"above": 3, "control": 3}, None),
        (torch.tensor(-2.0), {"below": 0, "control": 1}, None),
        (1, {"above": 0}, None),
        (3, {"above": 3, "control": 1}, "number did not clear"),
        (1, {"below": 0, "control": 2}, "number did not clear"),
        (torch.nan, {"below": 3, "control": 4}, "number did not clear"),
        (5, {"above": 3, "control": 4}, "control did not fail"),
        (1, {"below": 3, "control": 0}, "control did not fail"),
        (5, {"above": 3, "control": torch.nan}, "control did not fail"),
    ],
)
def test_a_claim_about_training_explains_a_miss_and_goes_on(capsys, number, bars, fault):
    exercises.claim("It learns", number, **bars)
    verdict, measured, *advice = capsys.readouterr().out.splitlines()
    assert verdict == f"It learns: {fault is None}"  # this is the line that nbval compares
    assert measured.startswith(f"measured: {float(number):g}")
    assert (fault in " ".join(advice)) if fault else not advice

    exercises.claim("It gets {:.1f}.", number, **bars)
    sentence, *advice = capsys.readouterr().out.splitlines()
    assert sentence == f"measured: It gets {float(number):.1f}."
    assert advice[0].startswith("Missed. The bar is") if fault else not advice


@pytest.mark.parametrize("bars", [{"control": 1}, {"above": 1, "below": 2}])
def test_a_claim_needs_exactly_one_bar(bars):
    with pytest.raises(ValueError, match="one bar"):
        exercises.claim("It learns", 1.5, **bars)


@pytest.mark.parametrize(
    ("prediction", "experiment", "status", "words"),
    [
        (..., lambda: 1 / 0, "untouched", "predict a number"),
        (0.5, lambda: torch.tensor(0.6), "right", "0.60, as you predicted"),
        (9, lambda: 0.6, "right", "to your surprise"),
        (0.5, lambda: 1, "wrong", "1.00. Change it."),
        (0.5, lambda: torch.nan, "wrong", "Change it."),
        (0.5, lambda: sys.exit("Too large."), "wrong", "SystemExit: Too large."),
    ],
)
def test_a_lab_judges_the_run_and_not_the_guess(prediction, experiment, status, words, capsys):
    lab = exercises.Lab(0.4, 0.7, "Change it.", {"Luck.": "It is not luck.", "Order.": ""})
    assert lab.check(prediction)(experiment) is experiment
    printed = capsys.readouterr().out
    assert lab.verdict.status == status and words in printed
    assert ("b. Order." in printed) == (status == "right")
    for letter in "aBz":
        lab.explain(letter)
    replies = ["Not yet. It is not luck.", "Right.", "Not yet. Give one of the letters a, b."]
    assert capsys.readouterr().out.splitlines() == replies


def test_no_repr_gives_an_answer_away():
    assert "144" not in repr(exercises.for_chapter(0).weight_count.check)
    assert "any()" not in repr(exercises.for_chapter(9))


def test_feedback_says_what_it_shows_and_where(capsys):
    assert Exercise([0, 1, 2]).check(0, 1, 2) is None
    Exercise(abs, [(1,)]).check(lambda x: x / 0)
    Exercise(lambda h: h.imag, [(torch.tensor([2j]),)]).check(lambda h: h.real)
    leaf = torch.ones(2, requires_grad=True)
    mistakes = {"Cut.": lambda x: x.detach()}
    Exercise(lambda x: 1 * x, [(leaf,)], mistakes, gradients=True).check(lambda x: x.detach())
    printed = capsys.readouterr().out
    assert printed.startswith("Right.") and "x / 0" in printed and "2.j" in printed
    assert "Cut. The tables show gradients" in printed
