import csv
import functools
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from unittest import mock

import matplotlib
import pytest
import torch
from PIL import Image

import rnnrl_lessons as rl
from rnnrl_lessons import runs
from rnnrl_lessons.agents import AGENTS
from rnnrl_lessons.cli import main
from rnnrl_lessons.cli.config import read_config

SMALL = "--steps 80 --n-envs 2 --hidden-size 4"
PPO = f"train ppo {SMALL} --rollout-length 10 --epochs 1 --minibatches 1"
MAZE = "--env rnnrl/TMaze-v0 --env-kwargs length=2"
TASKS = """
import os, time
import gymnasium as gym
from rnnrl_lessons.envs.tasks import Corridor

class Task(Corridor):
    def __init__(self, fault=""):
        super().__init__(length=2)
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        if self.steps == 23 and "HANG" in os.environ:
            print("hanging", flush=True)
            time.sleep(600)
        if self.fault == "raise":
            raise KeyError("wheel")
        if self.fault == "die":
            os._exit(1)
        return observation, float("nan") if self.fault == "nan" else reward, *rest

if "Mine-v0" not in gym.registry:
    gym.register("Mine-v0", Task)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a folder of its own, beside a module of environments."""
    (tmp_path / "my_tasks.py").write_text(TASKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def rnnrl(capfd):
    """Run a command. Returns its output, or if it `fails`, its one line of error."""

    def run(line, fails=False):
        status, (out, error) = main(shlex.split(line)), capfd.readouterr()
        error = re.sub(r"(?m)^step \d+ of .*\n", "", error)  # lines of progress
        assert (bool(status), error.count("\n")) == (fails, int(fails)), error
        return error if fails else out

    return run


def about(run):
    return json.loads(Path(run, "settings.json").read_text())


def test_flags_give_the_run_that_python_gives(rnnrl):
    printed = rnnrl(f"{PPO} {MAZE} --seed 3 --head_sizes 5 6 --memory gru --previous-reward")
    assert printed.startswith("runs/ppo-1: 80 steps.")
    settings = {"n_envs": 2, "hidden_size": 4, "rollout_length": 10, "epochs": 1, "minibatches": 1}
    settings |= {"head_sizes": (5, 6), "memory": "gru", "previous_reward": True}
    agent = rl.train("ppo", "rnnrl/TMaze-v0", 80, 3, env_kwargs={"length": 2}, **settings).agent
    torch.testing.assert_close(rl.load("runs/ppo-1").state_dict(), agent.state_dict())
    assert rnnrl(f"{PPO} {MAZE} --steps 2e0").startswith("runs/ppo-2: 2 steps. No episode")


def test_help_lists_every_setting(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out
    names = {each.name for cls in AGENTS.values() for each in fields(cls.settings_class)}
    listed = re.findall(r"--([\w-]+)", text)
    assert {name for name in names if name.replace("_", "-") not in listed} == {"encoder", "quirks"}


def test_flags_outrank_the_file(rnnrl):
    Path("a.toml").write_text(
        'algorithm = "drqn"\nenv = "rnnrl/TMaze-v0"\nout = "a"\ngamma = 0.5\ntau = 0.5\n'
        'burn-in = "episode"\n[env_kwargs]\nlength = 7\nmax_episode_steps = 4\n'
    )
    rnnrl(f"train --config a.toml {SMALL} --gamma 0.25 --warmup 70 --env-kwargs length=2")
    settings, plan = about("a")["settings"], about("a")["plan"]
    assert (settings["gamma"], settings["tau"], settings["burn_in"]) == (0.25, 0.5, "episode")
    assert plan["env_kwargs"] == {"length": 2, "max_episode_steps": 4}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_toml_as_editors_save_it(encoding, newline):
    Path("a.toml").write_text('out = "café" # γ\nsteps = 1e5', encoding, newline=newline)
    assert read_config("a.toml") == {"out": "café", "steps": 100_000}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"seed = 1\nanneal = True\n", "'anneal = True'"),
        (b"gamma = 0,9", "'gamma = 0,9'"),
        (b"[ppo]\ngamma = 0.9", "has a table [ppo]"),
        (b"gama = 0.9", "Did you mean 'gamma'?"),
        (b"stpes = 9", "Did you mean 'steps'?"),
        (b"n-envs = 1\nn_envs = 2", "a setting twice"),
        (b"subprocesses = 'false'", "must be true or false"),
        (b"env_kwargs = 3", "must be a table"),
        (b"out = 3", "must be text"),
    ],
)
def test_a_wrong_file_is_explained(rnnrl, text, words):
    Path("a.toml").write_bytes(text)
    assert words in rnnrl(f"{PPO} {MAZE} --config a.toml", fails=True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "required: COMMAND"),
        ("train ppo", "Name an algorithm and an environment"),
        (f"train pop {MAZE}", "Did you mean 'ppo'?"),
        (f"train td3 {MAZE}", "Use ppo, drqn or sac"),
        (f"{PPO} {MAZE} --hiden-size=3", "Did you mean '--hidden-size'?"),
        (f"{PPO} {MAZE} --burn-in 3", "a setting of drqn, sac, td3, but not of ppo"),
        (f"{PPO} {MAZE} --steps 100,000", "steps must be a whole number of at least 1, got '100,"),
        (f"{PPO} {MAZE} --gamma high", "gamma must be a number from 0 to 1"),
        (f"{PPO} {MAZE} lenght=3", "unexpected keyword argument 'lenght'"),
        (f"{PPO} {MAZE} length", "write NAME=VALUE"),
        (f"{PPO} {MAZE} --config none.toml", "none.toml"),
        (f"{PPO} {MAZE} --out my_tasks.py", "never overwrites"),
        (f"{PPO} --env CartPol-v1", "Did you mean: `CartPole`"),
        (f"{PPO} --env my_tasks.py:Task", "not a file: my_tasks:Task"),
        (f"{PPO} --env my_task:Task", "Cannot import my_task"),
        (f"{PPO} --env my_tasks:make", "has no function 'make'"),
        (f"{PPO} --env my_tasks:Task --env-kwargs fault=nan", "error: The environment gave"),
        (f"{PPO} --env my_tasks:Task --env-kwargs fault=raise", "KeyError in my_tasks.py, line 18"),
        ("train --resume a --gamma 0.5", "leave out gamma"),
        ("train --resume a", "no checkpoint.pt in a"),
        ("eval my_tasks.py", "is damaged"),
        ("plot a", "no checkpoint.pt in a"),
    ],
)
def test_an_error_is_one_line(rnnrl, line, words):
    assert words in rnnrl(line, fails=True)


@posix
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize(
    ("fault", "words"), [("nan", "reward nan"), ("raise", "KeyError"), ("die", "may have crashed")]
)
def test_an_error_in_a_subprocess_is_one_line(rnnrl, fault, words):
    line = f"{PPO} --env my_tasks:Task --env-kwargs fault={fault} --subprocesses"
    assert words in rnnrl(line, fails=True)


def test_traceback_lets_the_error_through():
    with pytest.raises(FileNotFoundError):
        main(["eval", "a", "--traceback"])


def test_eval_prints_what_evaluate_returns_and_films_an_episode(rnnrl):
    rnnrl(f"{PPO} {MAZE} --out a --previous-reward")
    returns = rl.evaluate(rl.load("a"), "rnnrl/TMaze-v0", 9, 4, False, env_kwargs={"length": 2})
    printed = rnnrl("eval a --episodes 9 --seed 4 --sample --gif films/a.gif")
    assert printed.startswith(f"Mean return {returns.mean():.4g} over 9 sampled episodes")
    with Image.open("films/a.gif") as film:
        assert film.size == (96, 96) and film.n_frames > 1
    assert "within 5 steps" in rnnrl("eval a --env-kwargs length=9 --max-steps 5", fails=True)
    assert "was made for" in rnnrl("eval a --env CartPole-v1", fails=True)


def test_a_function_is_never_called_on_a_checkpoints_word(rnnrl):
    rnnrl(f"{PPO} --env my_tasks:Task --out a")
    assert "--env my_tasks:Task" in rnnrl("eval a", fails=True)
    assert "Mean return" in rnnrl("eval a --env my_tasks:Task")
    assert "render_mode" in rnnrl("eval a --env my_tasks:Task --gif a.gif", fails=True)
    data = runs.read_checkpoint("a")
    data["plan"].update(env="os:mkdir", env_kwargs={"path": "ran"})
    torch.save(data, "a/checkpoint.pt")
    assert "asks to import 'os'" in rnnrl("eval a", fails=True)
    assert not Path("ran").exists()


def test_plot_shows_names_as_they_were_typed(rnnrl):
    names = ["_first", r"$5 to $\x9"]
    for name in names:
        rnnrl(f"{PPO} {MAZE} --steps 12 --out {shlex.quote(name)}")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        rnnrl(f"plot {shlex.join(names)} --title '$a^$' --out a.svg")
    for text in (*names, "$a^$"):
        assert f">{text}</text>" in Path("a.svg").read_text()


def test_lessons_keeps_the_readers_edits(rnnrl):
    chapters = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
    rnnrl("lessons mine")
    edited, lost = (Path("mine", chapter.name) for chapter in chapters[:2])
    edited.write_text("my notes")
    lost.unlink()
    printed = rnnrl("lessons mine")
    assert f"Kept your {edited}" in printed and "Copied 1 " in printed
    assert edited.read_text() == "my notes"
    for chapter in chapters[1:]:  # only the links to the reference pages differ
        copied = Path("mine", chapter.name).read_bytes()
        copied = copied.replace(b"](START_HERE.ipynb)", b"](reference/run.md)")
        assert copied.replace(b"](reference/", b"](../book/") == chapter.read_bytes()


@posix
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize(("name", "more"), [("SIGINT", "--subprocesses"), ("SIGKILL", "")])
def test_resumes_after_a_signal(rnnrl, name, more):
    line = f"{PPO} --env my_tasks:Mine-v0 --out 'my run' {more}"
    with subprocess.Popen(
        [sys.executable, "-m", "rnnrl_lessons", *shlex.split(line)],
        env={**os.environ, "HANG": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C reaches a whole group, workers included
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "hanging" in process.stdout.readline()
            os.killpg(process.pid, getattr(signal, name))
            error = process.communicate(timeout=120)[1]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if name == "SIGINT":
        command = f"train --resume '{Path('my run').absolute()}' --env my_tasks:Mine-v0"
        assert error == f"rnnrl: interrupted. Continue with `rnnrl {command}`.\n"
    assert process.returncode == (130 if name == "SIGINT" else -9)

    def ends():
        with open("my run/episodes.csv", newline="") as file:
            return [(int(row["step"]), int(row["length"])) for row in csv.DictReader(file)]

    assert ends()[-1] == (42, 3) and runs.read_checkpoint("my run")["step"] == 40
    assert "80 steps" in rnnrl("train --resume 'my run' --env my_tasks:Mine-v0")
    assert ends() == sorted(2 * [(step, 3) for step in (*range(6, 40, 6), *range(46, 81, 6))])


def test_study_lists_runs_and_continues(rnnrl):
    assert "env-change" in rnnrl("study")
    printed = rnnrl("study length --scale 0.002 --seeds 1 --jobs 1")
    assert "maze 20, sequences of 4" in printed and Image.open("studies-0.002/length.png").width
    before = Path("studies-0.002/gap5.csv").read_bytes()  # it holds CPU times
    assert rnnrl("study length --scale 0.002 --seeds 1 --jobs 1") == printed
    assert Path("studies-0.002/gap5.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("study memroy", "Did you mean 'memory'?"),
        ("study memory --scale 0", "--scale must be"),
        ("study memory --seeds ten", "seeds must be a whole number"),
        ("study memory --seeds 101", "kept for tuning"),
        ("study memory --jobs 0", "jobs must be"),
        ("study memory --jobs 2 --scheduler x", "not both"),
        ("compare", "--env"),
        ("compare --env Nowhere-v0", "Cannot make the environment"),
        ("compare --env my_tasks:Task --env-kwargs fault=nan", "reward nan"),
        ("compare --env my_tasks:Task --steps 0", "steps must be"),
    ],
)
def test_a_study_that_cannot_run_is_refused_before_it_makes_a_file(rnnrl, line, words):
    assert words in rnnrl(line, fails=True)
    assert not Path("studies").exists() and not Path("runs").exists()


def test_compare_finds_that_a_readers_task_needs_memory():
    line = (
        "compare --env my_tasks:Task --steps 3000 --seeds 5 --jobs 2 --out $a$ --learning-rate 0.01"
    )
    command = [sys.executable, "-m", "rnnrl_lessons", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "\nMemory helps" in done.stdout and not done.stderr
    assert Image.open("$a$/compare.png").width


def test_compare_reports_failed_runs_and_tries_them_again(capfd):
    line = shlex.split("compare --env my_tasks:Task --steps 400 --seeds 1 --jobs 1 --out a")
    with mock.patch.object(rl.memories.Stack, "forward", side_effect=RuntimeError("no stack")):
        assert main(line) == 1
    out, error = capfd.readouterr()
    assert "Failed: stack, seed 100" in out and "cannot tell" in out and "2 run(s) failed" in error
    assert main(line) == 0
    assert "Failed" not in capfd.readouterr().out


def test_compare_never_reuses_a_folder_unless_it_is_told_to(rnnrl):
    line = f"compare --env my_tasks:Task --env-kwargs fault={'x' * 400} --steps 16 --seeds 1"
    for number in (1, 2):
        assert f"runs/compare-{number}/compare.png" in rnnrl(f"{line} --jobs 1 --learning-rate 0.1")


def test_tuned_settings_are_asked_for_and_yield_to_flags(rnnrl):
    def weight(more):
        rnnrl(f"{PPO} --env rnnrl/CartPoleNoVel-v1 --out '{more}-' {more}".replace("'--", "'"))
        return rl.load(f"{more}-".removeprefix("--")).settings.entropy_weight

    assert [*map(weight, ["", "--tuned", "--tuned --entropy-weight 1"])] == [0.02, 0.007, 1]
    assert "Only the book's tasks" in rnnrl(f"{PPO} --env CartPole-v1 --tuned", fails=True)


def test_the_best_agent_is_reported_by_episodes_that_did_not_choose_it(rnnrl):
    more = "--eval-every 10 --eval-episodes 4 --learning-rate 0 --out a"
    printed = rnnrl(f"{PPO} --env rnnrl/Corridor-v0 --eval-env CartPole-v1 {more}", fails=True)
    assert "was made for observations" in printed and not Path("a").exists()
    printed = rnnrl(f"{PPO} --env CartPole-v1 --eval-env CartPole-v1 {more}")
    fresh = rl.evaluate(rl.load("a/best.pt"), "CartPole-v1", 4).mean()
    assert f"best.pt returns {fresh:.4g} over 4 new" in printed
    assert fresh != runs.read_checkpoint("a/best.pt")["return"]


def test_a_project_from_the_first_run_to_its_export(rnnrl):
    rnnrl(f"{PPO} {MAZE} --eval-every 40 --out first")
    assert rnnrl("train --resume first --steps 120").startswith("first: 120 steps")
    rnnrl("train ppo --env rnnrl/TMaze-v0 --steps 20 --init first/best.pt --out second")
    assert about("second")["settings"]["hidden_size"] == 4
    assert "over 3 greedy" in rnnrl("eval first/best.pt --episodes 3")
    for shown, label in (("evaluations", "greedy return"), ("entropy", "entropy")):
        rnnrl(f"plot first --show {shown} --out plot.svg")
        assert f"<!-- {label} -->" in Path("plot.svg").read_text()
    assert "Did you mean 'entropy'" in rnnrl("plot first --show entrpy", fails=True)
    assert "--eval-every" in rnnrl("plot second --show evaluations", fails=True)
    rnnrl("export first/best.pt")
    assert Path("first/best.onnx").stat().st_size


def test_compare_takes_settings_and_keeps_their_runs_apart(rnnrl):
    Path("mine.toml").write_text("frames = 2\nlearning_rate = 0.02\nseed = 3")
    line = f"compare {MAZE} --steps 8 --seeds 1 --jobs 1 --config mine.toml --n-envs 2"
    printed = rnnrl(f"{line} --memory gru")
    assert re.search(r"stack of 2 \| 1 +\| 0.02 .*\n\| GRU", printed)
    rnnrl(line)
    assert len(list(Path("runs").iterdir())) == 2


def test_long_memory_is_the_recipe_under_the_flags(rnnrl):
    rnnrl(f"train ppo {MAZE} --steps 8 --long-memory 50 --memory lru --epochs 1 --out run")
    recipe = json.loads(json.dumps(rl.long_memory(50, memory="lru", epochs=1)))
    assert recipe.items() <= about("run")["settings"].items() and len(recipe) > 5


def test_the_recipe_lies_under_the_file_and_the_flags(rnnrl):
    Path("mine.toml").write_text("recipe = true\ngamma = 0.5")
    for number, given in enumerate(("--recipe --gamma 0.5", "--config mine.toml")):
        rnnrl(f"train ppo {MAZE} --steps 8 {given} --epochs 1 --out run{number}")
        recipe = json.loads(json.dumps(rl.recipe(gamma=0.5, epochs=1)))
        assert recipe.items() <= about(f"run{number}")["settings"].items()
    assert "memory to hybrid" in rnnrl(f"train drqn {MAZE} --recipe", fails=True)
    assert "Choose one" in rnnrl(f"train ppo {MAZE} --recipe --long-memory 9", fails=True)
    rnnrl(f"train --recipe ppo {MAZE} --steps 8 --out before_the_algorithm")
    assert about("before_the_algorithm")["settings"]["memory"] == "hybrid"
    rnnrl(f"train drqn {MAZE} --recipe pixels --steps 32 --warmup 16 --buffer-size 999 --out kind")
    assert about("kind")["settings"]["n_step"] == rl.recipe("pixels", "drqn")["n_step"] != 3
    assert "Did you mean 'pixels'" in rnnrl(f"train ppo {MAZE} --recipe pixel", fails=True)
    Path("mine.toml").write_text('recipe = "no"')
    assert "no recipe 'no'" in rnnrl(f"train ppo {MAZE} --config mine.toml", fails=True)


def test_diagnose_plays_the_runs_own_task_and_draws(rnnrl):
    rnnrl(f"{PPO} {MAZE} --out run")
    printed = rnnrl("diagnose run --episodes 4 --plot pictures/reach")
    assert re.search(r"^ +3 .*the whole episode", printed, re.M) and "Too few episodes" in printed
    assert Image.open("pictures/reach.png").width > 100
    assert re.search(r"^ +6 .*whole", rnnrl("diagnose run --env-kwargs length=5"), re.M)
    rl.save(rl.load("run"), "agent.pt")
    assert "run's folder" in rnnrl("diagnose agent.pt", fails=True)


@pytest.mark.parametrize("path", [r"runs\new_run", r"runs\data"])
def test_backslashes_in_a_settings_file_are_named(rnnrl, path):
    Path("mine.toml").write_text(f'out = "{path}"')
    assert "backslashes" in rnnrl(f"{PPO} {MAZE} --config mine.toml", fails=True)
    assert not Path("runs").exists()


def test_two_runs_that_start_together_get_two_folders(rnnrl, monkeypatch):
    @functools.wraps(rl.train)
    def train(**options):
        monkeypatch.setattr("rnnrl_lessons.training.train", rl.train)
        assert rnnrl(f"{PPO} {MAZE}").startswith("runs/ppo-2")
        return rl.train(**options)

    monkeypatch.setattr("rnnrl_lessons.training.train", train)
    assert rnnrl(f"{PPO} {MAZE}").startswith("runs/ppo-1")


def test_minigrid_is_told_its_wrapper_and_other_libraries_flags_ours(rnnrl):
    line = "train ppo --env minigrid:MiniGrid-Empty-5x5-v0"
    assert "ImgObsWrapper" in rnnrl(line, fails=True)
    assert "'--entropy-weight'" in rnnrl(f"{line} --ent-coef 0", fails=True)


def test_toml_in_windows_own_encoding():
    Path("a.toml").write_text('out = "café"', "cp1252")
    assert read_config("a.toml") == {"out": "café"}
