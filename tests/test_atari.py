"""The whole way on a real simulator: train, Ctrl-C, paste the command, read the game's score."""

import csv
import os
import re
import shlex
import subprocess
import sys

import pytest

from rnnrl_lessons import runs
from rnnrl_lessons.cli import main

GAME = """
import os, signal
from ale_py.vector_env import AtariVectorEnv
from gymnasium.wrappers.vector import ClipReward

class Pressing(ClipReward):
    steps = 0

    def step(self, actions):
        self.steps += 1
        if self.steps == 70 and "PRESS" in os.environ:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            os.kill(os.getpid(), signal.SIGINT)
        return super().step(actions)

def make():
    small = dict(img_height=21, img_width=21, stack_num=1, max_num_frames_per_episode=600)
    return Pressing(AtariVectorEnv("space_invaders", 2, reward_clipping=False, **small), -1, 1)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ppo_on_atari_survives_ctrl_c_and_reports_the_games_score(tmp_path, monkeypatch, capsys):
    (tmp_path / "invaders.py").write_text(GAME)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    line = "train ppo --env invaders:make --steps 2000 --epochs 1 --no-progress --out run"
    command = [sys.executable, "-m", "rnnrl_lessons", *line.split()]
    stopped = subprocess.run(
        command, env=os.environ | {"PRESS": "1"}, capture_output=True, text=True
    )
    assert stopped.returncode == 130, stopped.stderr
    assert runs.read_checkpoint("run")["step"] == 128  # two whole rollouts, before the first tenth

    assert main(shlex.split(re.search("`rnnrl (.*)`", stopped.stderr)[1])) == 0
    with open("run/episodes.csv", newline="") as file:
        scores = [float(row["return"]) for row in csv.DictReader(file)]
    # An invader is worth a multiple of 5 points, and its clipped reward is 1.
    assert max(scores) >= 15 and not any(score % 5 for score in scores)
    assert f"episodes: {sum(scores) / len(scores):.4g}." in capsys.readouterr().out
