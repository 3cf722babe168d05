"""`notebooks/editing.py`, and the programs that chapter 10's diffs make with it."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import nbformat
import numpy as np
import pytest
from toys import Clock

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


@pytest.mark.parametrize("name", ["GRU", "GAUSSIAN", "SHORT_SEQUENCES", "SAME_STEP", "SAVING"])
def test_a_changed_program_runs_by_itself(name, tmp_path):
    cells = nbformat.read(NOTEBOOKS / "10_your_own_task.ipynb", as_version=4).cells
    (diff,) = (c.source.partition("= ")[2] for c in cells if c.source.startswith(f"{name} = "))
    program = edit(NOTEBOOKS / "programs" / "ppo.py", ast.literal_eval(diff))
    (tmp_path / "mine.py").write_text(program.source, encoding="utf-8")
    task = ["--env", "Pendulum-v1"] if name == "GAUSSIAN" else []
    command = [sys.executable, "mine.py", "--steps", "512", *task]
    assert "mean return" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_encoder_of_the_image_diff_sees_the_picture_as_it_was_taken():
    picture = np.arange(60, dtype=np.uint8).reshape(5, 4, 3)

    class Still(Clock):
        observation_space = gym.spaces.Box(0, 255, picture.shape, np.uint8)

        def observe(self):
            return picture

    cells = nbformat.read(NOTEBOOKS / "10_your_own_task.ipynb", as_version=4).cells
    (diff,) = (c.source.partition("= ")[2] for c in cells if c.source.startswith("IMAGES = "))
    diff, task = ast.literal_eval(diff), gym.envs.registration.EnvSpec("Still", Still)
    with pytest.raises(SystemExit, match="shape PICTURE"):
        edit(NOTEBOOKS / "programs" / "ppo.py", diff).make_envs(task)
    ppo, seen = edit(NOTEBOOKS / "programs" / "ppo.py", diff, PICTURE=picture.shape), []
    agent = ppo.Agent(picture.size, 2)
    agent.encoder.register_forward_pre_hook(lambda _, given: seen.append(given[0][0]))
    ppo.Collector(ppo.make_envs(task), seed=0).step(agent)
    np.testing.assert_allclose(seen[0], picture.transpose(2, 0, 1) / 255, atol=1e-6)
