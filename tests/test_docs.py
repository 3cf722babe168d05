"""The docs' commands run, their code works, and their links lead somewhere."""

import importlib
import importlib.metadata
import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import nbformat
import pytest
import torch

import rnnrl_lessons as rl
from rnnrl_lessons.checks import sections
from rnnrl_lessons.cli import flags, main
from rnnrl_lessons.studies import STUDIES

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("book/*.md"), *ROOT.glob("notebooks/*.*[db]")])
# Put after a command's own flags, these outrank them.
SHORT = {
    "train": "--steps {steps}",
    "imitate": "--steps 200 --updates 10",
    "eval": "--episodes 2",
    "compare": "--steps 32 --seeds 1 --jobs 1",
}


def prose(file):
    if file.suffix != ".ipynb":
        return file.read_text(encoding="utf-8")
    cells = json.loads(file.read_text(encoding="utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", prose(ROOT / name), re.S)


def broken_links(file):
    for path, heading in re.findall(r"\]\((?!http)([^#) ]*)#?([^) ]*)", prose(file)):
        target = file.parent / path if path else file
        headings = re.findall(r"(?m)^#+ (.*)", prose(target)) if heading and target.exists() else []
        if not target.exists() or (
            heading and heading not in [h.replace(" ", "-") for h in headings]
        ):
            yield f"{file.name}: {path}#{heading}"


def test_links_work_in_the_repository(tmp_path):
    pointers = tmp_path / "reports.md"
    named = [value for name, value in vars(sections).items() if name.isupper()]
    pointers.write_text("".join(f"[]({ROOT / 'notebooks'}/{section})" for section in named))
    assert not [link for page in [*PAGES, pointers] for link in broken_links(page)]


def test_a_student_copy_has_working_links_and_gives_nothing_away(tmp_path):
    assert main(["lessons", str(tmp_path), "--no-solutions", "--clear-outputs"]) == 0
    assert not [link for page in tmp_path.rglob("*.*[db]") for link in broken_links(page)]
    assert (tmp_path / "START_HERE.ipynb").exists() and not (tmp_path / "answers").exists()
    assert not any("```{" in prose(page) for page in tmp_path.glob("reference/*.md"))
    assert "downloads/" not in prose(tmp_path / "reference" / "run.md").split("```")[0]
    for chapter in ROOT.glob("notebooks/[0-9a]*.ipynb"):
        nbformat.validate(copy := nbformat.read(tmp_path / chapter.name, as_version=4))
        text = prose(tmp_path / chapter.name)
        assert text.count("<summary>Hint") == prose(chapter).count("<summary>Hint") > 0
        assert "Solution" not in text and "reference/run.md" not in text
        assert not re.search(r"exercises\.\w+\.check", text)
        assert not any(cell.get("outputs") for cell in copy.cells)


@pytest.fixture
def beside_the_thermostat(tmp_path, monkeypatch):
    """Work in a folder that holds chapter 10's task as `thermostat.py`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    cells = nbformat.read(ROOT / "notebooks" / "10_your_own_task.ipynb", as_version=4).cells
    (room,) = (cell.source for cell in cells if cell.source.startswith("class Thermostat"))
    Path("thermostat.py").write_text(
        f"import gymnasium as gym, numpy as np\n{room.split('check_env')[0]}"
    )


@pytest.mark.filterwarnings("ignore")
def test_the_tour_of_the_library_does_what_it_says(beside_the_thermostat, tmp_path):
    sys.path.insert(0, str(tmp_path))
    exec("\n".join(blocks("book/library.md", "python")), names := {"__name__": "tour"})
    tour = SimpleNamespace(**names)

    def score(agent, env=tour.Thermostat, episodes=200):
        return rl.evaluate(agent, env, episodes).mean()

    assert score(tour.longer.agent) > -15 >= score(tour.first.agent)
    assert score(tour.best) == score(rl.load("runs/library/best.pt"))

    def three_seeds(**settings):
        runs = (rl.train("ppo", tour.Draughty, 3000, seed, **settings) for seed in range(3))
        return sum(score(run.agent, tour.Draughty) for run in runs) / 3

    assert three_seeds(init=tour.best, learning_rate=0.003) > -26 >= three_seeds(**tour.SETTINGS)

    score(tour.masked.agent, tour.Locking)  # a locked action would raise, as it does here:
    with pytest.raises(RuntimeError, match="locked"):
        rl.train("ppo", tour.Locking, 3000, **tour.SETTINGS)

    assert [each.shape for each in tour.session.get_inputs()] == [["batch", 1], ["batch", 68]]
    assert score(tour.Fleet(), tour.rooms, 32) == score(tour.best, tour.rooms, 32)

    plain = rl.train("ppo", tour.probe, 4000, **tour.SETTINGS | tour.own | {"memory": "none"})
    assert score(tour.loaded, tour.probe) > 0.9 >= score(plain.agent, tour.probe)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if re.search(r"(?m)^rnnrl \w", prose(p))], ids=lambda p: p.stem
)
def test_every_command_runs(page, beside_the_thermostat, capsys):
    (grid,) = (code for code in blocks("book/your_environment.md", "python") if "MiniGrid" in code)
    Path("grid.py").write_text(grid)
    lines = re.findall(r"(?m)^rnnrl (\w.*)", prose(page))
    for task in re.findall(r"(?m)^python long_runs.py ([\w-]+)", prose(page)):  # as if it had run
        shutil.copytree(ROOT / "notebooks" / "results" / task, f"runs/{task}", dirs_exist_ok=True)
    if page.name == "commands.md":
        Path("maze.toml").write_text(*blocks("book/commands.md", "toml"))
        lines.append("train --config maze.toml")
    for count, line in enumerate(lines, 1):
        words = shlex.split(line, comments=True)
        if words[0] == "study" and words[1:]:
            assert flags.parse(words)["name"] in [*STUDIES, None]
            continue  # tests/studies runs each study at toy size
        short = SHORT.get(words[0], "").format(steps=600 + 16 * count)
        assert main([*words, *short.split()]) == 0, (line, capsys.readouterr().err)


class Agent:
    """The shapes and the flag of CleanRL's recurrent PPO."""

    def get_states(self, x, lstm_state, done):
        columns, outputs = lstm_state[0].shape[1], []
        steps = self.network(x / 255).view(-1, columns, self.lstm.input_size)
        for step, keep in zip(steps, 1 - done.view(-1, 1, columns, 1)):
            output, lstm_state = self.lstm(step[None], (keep * lstm_state[0], keep * lstm_state[1]))
            outputs.append(output[0])
        return torch.cat(outputs), lstm_state


def my_gae(rewards, values, dones, next_value, next_done, gamma, gae_lambda):
    advantages = [0]
    for reward, value, done in zip(rewards.flip(0), values.flip(0), dones.flip(0)):
        ahead = (1 - next_done) * gamma * (next_value + gae_lambda * advantages[-1])
        advantages.append(reward + ahead - value)
        next_value, next_done = value, done
    return torch.stack(advantages[:0:-1])


def test_the_adapters_pass_sound_code(capsys):
    names = {"Agent": Agent, "my_gae": my_gae}
    for block in blocks("book/your_code.md", "python"):
        exec(block, names)
    printed = capsys.readouterr().out
    assert printed.count("Passed.") == 4 and "equally likely" not in printed, printed


def test_diagrams_are_saved_with_larger_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        exec(*blocks("book/teaching.md", "python"), {})
    assert re.search(r"12\.6px[^>]*>A0<", Path("padding.svg").read_text())
    assert len(list(tmp_path.glob("stage-*.svg"))) == 5


def test_what_is_made_from_the_code_is_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    assert importlib.import_module("list_settings").page() == prose(ROOT / "book" / "settings.md")
    pictures = {}
    for chapter in ROOT.glob("notebooks/*.ipynb"):
        pictures |= importlib.import_module("refresh").front_figures(nbformat.read(chapter, 4))
    assert len(pictures) == 4 and all(file.read_bytes() == png for file, png in pictures.items())
    version = importlib.metadata.version("rnnrl-lessons")
    assert set(re.findall(r"rnnrl_lessons-(.*?)-", prose(ROOT / "book" / "run.md"))) == {version}
