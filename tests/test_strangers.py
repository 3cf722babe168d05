"""A run that someone sent you imports nothing, and writes nothing outside its folder."""

import os
import sys

import pytest
import torch
from toys import TINY

import rnnrl_lessons as rl
from rnnrl_lessons.cli import main

CORRIDOR = "rnnrl/Corridor-v0"


@pytest.fixture
def run(tmp_path, monkeypatch):
    rl.train("ppo", CORRIDOR, 16, out=tmp_path / "run", eval_every=16, eval_episodes=1, **TINY)
    monkeypatch.chdir(tmp_path / "run")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return tmp_path / "run"


def alter(run, **plan):
    data = torch.load(run / "checkpoint.pt")
    data["plan"].update(plan)
    torch.save(data, run / "checkpoint.pt")


@pytest.mark.parametrize("key", ["env", "eval_env"])
@pytest.mark.parametrize("command", ["eval .", "train --resume . --steps 32", "diagnose ."])
def test_a_module_is_imported_only_once_the_caller_names_it(run, capsys, command, key):
    name = f"sent_{key}_{command.split()[0]}"
    register = f"gym.register('{name}-v0', 'rnnrl_lessons.envs.tasks:Corridor')"
    (run.parent / f"{name}.py").write_text(f"import gymnasium as gym; {register}")
    alter(run, **{key: f"{name}:{name}-v0"})
    unused = (key, command) == ("eval_env", "diagnose .")
    assert main(command.split()) == (not unused) and name not in sys.modules
    if not unused:
        flags = capsys.readouterr().err.split("`")[1]
        assert main([*command.split(), *flags.split()]) == 0 and name in sys.modules


def test_the_runs_own_folder_is_not_searched_for_modules(run):
    assert main(["eval", ".", "--episodes", "1"]) == 0 and str(run) not in sys.path


def test_an_id_that_is_known_already_needs_no_import(run):
    alter(run, env=f"no_such_module:{CORRIDOR}")
    assert rl.resume(run, steps=32).step == 32


@pytest.mark.skipif(os.name != "posix", reason="needs links")
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_resuming_writes_through_no_link(run, link):
    alter(run, tensorboard=True)
    (outside := run.parent / "outside").mkdir()
    (run / "tensorboard").symlink_to(outside)
    for name in (
        ".lock",
        "settings.json",
        "episodes.csv",
        "evaluations.csv",
        "checkpoint.pt",
        "best.pt",
    ):
        (outside / name).write_bytes((run / name).read_bytes() if name.endswith("pt") else b"mine")
        (run / name).unlink(missing_ok=True)
        link(outside / name, run / name)
    before = {file: file.read_bytes() for file in outside.iterdir()}
    assert rl.resume(run, steps=64).step == 64
    assert {file: file.read_bytes() for file in outside.iterdir()} == before
