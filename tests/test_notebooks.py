"""What nbval cannot see: that chapters were run, describe their figures, and set fair exercises."""

import ast
import importlib
import re
from collections import Counter
from pathlib import Path

import nbformat
import pytest
import torch

from rnnrl_lessons.exercises import Lab, for_chapter

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
CHAPTERS = sorted(NOTEBOOKS.glob("[0-9a]*.ipynb"))
ABOUT_GRADIENTS = " The tables show gradients, and not outputs."


@pytest.fixture(params=CHAPTERS, ids=lambda path: path.stem)
def cells(request):
    return nbformat.read(request.param, as_version=4).cells


def code(cells):
    return [cell for cell in cells if cell.cell_type == "code"]


def tagged(cell, tag):
    return tag in cell.metadata.get("tags", [])


def test_was_run_once_from_top_to_bottom(cells):
    counts = [cell.execution_count for cell in code(cells)]
    assert counts == list(range(1, len(counts) + 1))


def test_no_cell_escapes_nbval(cells):
    for cell in code(cells):
        assert not re.search("nbval|raises-exception", f"{cell.source}{cell.metadata}", re.I)


def test_outputs_hold_no_warning_or_dead_widget(cells):
    for output in (output for cell in code(cells) for output in cell.outputs):
        assert output.get("name") != "stderr" and output.output_type != "error"
        assert not any("widget" in kind for kind in output.get("data", {}))


def test_every_figure_has_alt_text(cells):
    for cell in code(cells):
        pictures = [output for output in cell.outputs if "image/png" in output.get("data", {})]
        assert len(pictures) <= 1, "The website keeps one alt text for each cell."
        for picture in pictures:
            assert picture.metadata.get("image/png", {}).get("alt"), cell.source


def test_opens_and_closes_like_the_others(cells):
    for words in ("You will learn", "You need", "It runs in"):
        assert words in cells[0].source
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert re.search(r"^## Summary$.*^## Exercises$", prose, re.M | re.S)
    assert not re.search(r"```\{|\{(ref|doc|cite)\}`", prose), "JupyterLab shows directives raw."


def test_drawing_code_is_folded(cells):
    for cell in code(cells):
        if any("image/png" in output.get("data", {}) for output in cell.outputs):
            assert tagged(cell, "hide-input") and cell.metadata.jupyter.source_hidden, cell.source


def test_an_answer_that_is_folded_on_the_site_is_folded_in_jupyterlab(cells):
    for cell in code(cells):
        hidden = cell.metadata.get("jupyter", {}).get("outputs_hidden", False)
        assert tagged(cell, "hide-output") == hidden, cell.source


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(NOTEBOOKS.parent / "scripts")
    return importlib.import_module


def calls(cells, name):
    nodes = (node for cell in code(cells) for node in ast.walk(ast.parse(cell.source)))
    return [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) == name]


def test_every_bar_has_a_control_and_no_claim_was_missed(cells, script):
    for call in calls(cells, "claim"):
        given = {keyword.arg for keyword in call.keywords}
        assert given in (set(), {"above", "control"}, {"below", "control"}), ast.unparse(call)
    assert not script("refresh").missed_claims(nbformat.v4.new_notebook(cells=cells))


def test_every_comparison_of_tensors_allows_for_rounding_near_zero(cells):
    for call in calls(cells, "torch.allclose"):
        assert "atol" in {keyword.arg for keyword in call.keywords}, ast.unparse(call)


def test_reseed_measures_both_margins_and_counts_a_control_that_passes(script):
    turns = [{"statement": "Low", "holds": x, "below": 5, "control": 5.5 + x} for x in (-1, 1, 3)]
    count, number, control = script("reseed").summary(turns).splitlines()
    assert count == " 2 of 3  Low"
    assert number.endswith("1 ± 2 (-1 to 3), bar 5, margin 2.0") and control.endswith("margin 0.8")


def test_reseed_runs_a_cell_that_claims_through_a_function(script):
    sources = ["def test(x):\n    claim('Works', x)", "unused = 1", "test(True)"]
    kept = script("reseed").needed([*map(nbformat.v4.new_code_cell, sources)], only="")
    assert [cell.source for cell in kept] == sources[::2]


def test_a_name_that_passes_between_cells_is_set_by_only_one(cells, script):
    """Otherwise a cell that is run again may find another value. nbval misses that in a plot."""
    names = [script("reseed").globals_of(cell.source) for cell in code(cells)]
    setters = Counter(name for bound, _ in names for name in bound)
    passed = {name for bound, read in names for name in read - bound}
    assert not {name for name in passed if setters[name] > 1}


def careless_answers(answer):
    """What a reader might try without having understood the exercise."""
    if not callable(answer):
        return [0, 1, None, "", [answer], str(answer)]
    return [
        lambda *given: None,
        lambda *given: given[0],
        lambda *given: given[-1],
        lambda *given: 0 * torch.as_tensor(answer(*given)),
        lambda *given: torch.as_tensor(answer(*given)) + 0.01,
        lambda *given: torch.as_tensor(answer(*given))[None],
    ]


def test_exercises_pass_their_solutions_and_fail_the_rest(cells, monkeypatch, request):
    monkeypatch.syspath_prepend(NOTEBOOKS)
    monkeypatch.chdir(NOTEBOOKS)
    names, used = {"__name__": "chapter"}, set()
    for index, cell in enumerate(cells):
        if tagged(cell, "setup"):
            exec(cell.source, names)
        if not tagged(cell, "exercise"):
            continue
        used.add(name := re.search(r"exercises\.(\w+)\.check\b", cell.source)[1])
        exercise = getattr(names["exercises"], name)
        exec(cell.source, {"exercises": names["exercises"]})  # it needs no other cell
        assert exercise.verdict.status == "untouched", cell.source

        folds = cells[index + 1].source
        assert "<summary>Hint</summary>" in folds
        solution = re.search(r"<summary>Solution</summary>.*?```python\n(.*?)```", folds, re.S)[1]
        exec(solution, dict(names))
        assert exercise.verdict.status == "right", solution

        if isinstance(exercise, Lab):
            exec(cell.source.replace("prediction=...", "prediction=0"), dict(names))
            assert exercise.verdict.message.endswith(exercise.otherwise), "It passes unchanged."
            assert len(exercise.reasons) >= 3 and [*exercise.reasons.values()].count("") == 1
            continue
        assert len(exercise.mistakes) >= 2, f"Give more typical wrong answers for {name}."
        for why, mistake in exercise.mistakes.items():
            message = exercise.judge(mistake).message
            assert message.removesuffix(ABOUT_GRADIENTS) == f"Not yet. {why}"
        for careless in careless_answers(exercise.answer):
            assert exercise.judge(careless).status == "wrong", name
    number = request.node.callspec.id[:2]
    assert len(used) >= (3 if number.isdigit() else 1)
    assert ("lab" in used) == ("04" <= number <= "14")


def detaching_gru(gru, inputs, h, starts):
    outputs = []
    for x, start in zip(inputs, starts):
        output, h = gru(x[None], torch.where(start[:, None], 0, h.detach()))
        outputs.append(output)
    return torch.cat(outputs)


@pytest.mark.parametrize(
    ("chapter", "name", "attempt"),
    [
        (2, "weighing", lambda values, mask: (values.nan_to_num().sum(0) / mask.sum(0)).mean()),
        (3, "gru_loop", detaching_gru),
    ],
)
def test_answers_that_suit_only_regular_data_are_wrong(chapter, name, attempt):
    assert getattr(for_chapter(chapter), name).judge(attempt).status == "wrong"
