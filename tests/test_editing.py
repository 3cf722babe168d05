"""`notebooks/editing.py`, and the programs that chapter 10's diffs make with it."""

import ast
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from rnnrl_lessons.exercises import Lab

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
EDITING = runpy.run_path(str(NOTEBOOKS / "editing.py"))
edit, patched = EDITING["edit"], EDITING["patched"]
SOURCE = "A = 1  # one\n\n\ndef f(x, a=A):\n    # why\n    if x:\n        x += a\n    return x\n"


@pytest.fixture
def program(tmp_path):
    (tmp_path / "p.py").write_text(SOURCE)
    return tmp_path / "p.py"


def test_new_lines_take_the_indentation_of_their_place():
    diff = "\n- # why\n  if x:\n-     x += a\n+     x -= a\n+ x *= 2\n\n+ B = 2\n  A = 1\n"
    assert patched(SOURCE, diff) == (
        "B = 2\nA = 1  # one\n\n\ndef f(x, a=A):\n"
        "    if x:\n        x -= a\n    x *= 2\n    return x\n"
    )


def test_a_constant_changes_in_the_text_and_the_file_is_left_alone(program):
    changed = edit(program, "- return x\n+ return twice(x)", A=10, twice=lambda x: 2 * x)
    assert changed.f(1) == 22 and "A = 10  # one" in changed.source
    assert edit(program, A="C:\\new\\1").A == "C:\\new\\1"
    assert program.read_text() == SOURCE


@pytest.mark.parametrize(
    ("diffs", "names", "words"),
    [
        (["- x += b"], {}, "0 places"),
        (["  return x\n+ return x", "- return x"], {}, "2 places"),
        (["+ x = 1"], {}, "show the place"),
        (["-x += a"], {}, "Begin each line"),
        ([], {"AA": 1}, "has no AA"),
        ([], {"a": 1}, "has no a to set"),  # an argument, which a global would not reach
        ([], {"f": abs}, "has no f to set"),  # the program would define it again
    ],
)
def test_a_change_that_does_not_fit_is_refused(program, diffs, names, words):
    with pytest.raises(ValueError, match=words):
        edit(program, *diffs, **names)


def test_a_diff_may_print_but_progress_stays_out_of_a_terminal(program, capsys):
    edit(program, '+ print("step 3: fine", flush=True)\n+ print("x is", x)\n  return x').f(1)
    assert capsys.readouterr().out == "x is 2\n"


LAB = """from editing import edit
def lab():
    diff = '''
- x += a
+ {line}
'''
    return edit({program!r}, diff).f(1, {a})
"""


@pytest.mark.parametrize(
    ("line", "a", "blamed"),
    [
        ("x += b", 1, "line 5: x += b"),
        ("x += (", 1, "line 5: x += ("),
        ("x -= a", "1, 2", "line 7: return edit("),
    ],
)
def test_an_error_in_a_lab_is_blamed_on_the_readers_line(program, monkeypatch, line, a, blamed):
    monkeypatch.syspath_prepend(NOTEBOOKS)
    cell = program.with_name("cell.py")
    cell.write_text(LAB.format(line=line, a=a, program=str(program)))
    verdict = Lab(0, 1, "", {}).judge(runpy.run_path(str(cell))["lab"], prediction=1)
    assert f"It came from {blamed}" in verdict.message


def test_a_whole_function_is_shown_with_its_changes_marked(program, monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda data, raw: shown.append(data))
    changed = edit(program, "- # why\n  if x:\n-     x += a\n+     x = x<a")
    EDITING["show_code"](changed, "f")
    EDITING["show_code"](changed, "f", since=changed)
    assert shown[0]["text/plain"].splitlines() == [
        "  def f(x, a=A):",
        "-     # why",
        "      if x:",
        "+         x = x<a",
        "      return x",
    ]
    assert "x&lt;a" in shown[0]["text/html"] and "+" not in shown[1]["text/plain"]
    with pytest.raises(ValueError, match="defines no g"):
        EDITING["show_code"](changed, "g")


def code_of_chapter_10(beginning):
    cells = nbformat.read(NOTEBOOKS / "10_your_own_task.ipynb", as_version=4).cells
    (source,) = (cell.source for cell in cells if cell.source.startswith(beginning))
    return ast.parse(source).body[0]


@pytest.mark.parametrize("name", ["GRU", "GAUSSIAN", "SAME_STEP"])
def test_a_changed_program_runs_by_itself(name, tmp_path):
    diff = ast.literal_eval(code_of_chapter_10(f"{name} = ").value)
    program = edit(NOTEBOOKS / "programs" / "ppo.py", diff)
    (tmp_path / "mine.py").write_text(program.source, encoding="utf-8")
    task = ["--env", "Pendulum-v1"] if name == "GAUSSIAN" else []
    command = [sys.executable, "mine.py", "--steps", "512", *task]
    assert "mean return" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_program_finds_a_task_in_a_file_beside_it(tmp_path):
    chapter = nbformat.read(NOTEBOOKS / "10_your_own_task.ipynb", as_version=4)
    prose = "\n".join(cell.source for cell in chapter.cells if cell.cell_type == "markdown")
    command = re.search("(?m)^python ppo.*", prose)[0]
    room = ast.unparse(code_of_chapter_10("class Thermostat"))
    (tmp_path / "thermostat.py").write_text(f"import gymnasium as gym, numpy as np\n{room}")
    shutil.copy(NOTEBOOKS / "programs" / "ppo.py", tmp_path)
    words = [sys.executable, *command.split()[1:], "--steps", "512"]
    assert "mean return: -" in subprocess.check_output(words, cwd=tmp_path, text=True)
