"""What a resumed run counts, keeps and says, however it was stopped."""

import os
import shutil
import signal
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import TINY, Clock, Sampled

import rnnrl_lessons as rl
from rnnrl_lessons import runs
from rnnrl_lessons.agents import PPO


def test_a_run_that_is_often_stopped_learns_from_as_many_steps(tmp_path):
    def every_ten_steps(run):
        calls.append(1)
        return len(calls) % 10 == 0

    calls = []
    run = rl.train("ppo", Clock, 64, out=tmp_path, callback=every_ten_steps, **TINY)
    assert run.step == 20 and runs.read_checkpoint(tmp_path)["step"] == 16
    while run.step < 64:
        run = rl.resume(tmp_path, Clock, callback=every_ten_steps)
    assert run.agent.updates == rl.train("ppo", Clock, 64, **TINY).agent.updates
    assert run.history["step"] == sorted(run.history["step"])


def test_ctrl_c_within_an_update_waits_for_its_end_and_saves(tmp_path):
    class Pressing(PPO):
        def loss(self, batch):
            if self.updates == 2:
                signal.raise_signal(signal.SIGINT)
            return super().loss(batch)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as stopped:
        rl.train(Pressing, Clock, 10_000, out=tmp_path, **TINY)
    signal.signal(signal.SIGINT, usual)
    assert (runs.read_checkpoint(tmp_path)["step"], rl.load(tmp_path).updates) == (32, 4)
    assert stopped.value.__notes__[0].endswith("--env toys:Clock`.")


def long_clock(lengths=(4,)):
    return Clock(lengths)


@pytest.mark.parametrize("other", [long_clock, "Long-v0"])
def test_another_task_gets_neither_the_old_keywords_nor_the_old_best(tmp_path, monkeypatch, other):
    monkeypatch.setitem(
        gym.registry, "Long-v0", gym.envs.registration.EnvSpec("Long-v0", long_clock)
    )
    rl.train("ppo", Clock, 16, out=tmp_path, env_kwargs={"lengths": (9,)}, eval_every=16, **TINY)
    assert rl.resume(tmp_path, Clock, steps=32).evaluations["return"] == [45, 45]
    with pytest.warns(UserWarning, match="earlier task"):
        run = rl.resume(tmp_path, other, steps=48)
    assert (
        run.evaluations["return"][-1] == runs.read_checkpoint(tmp_path / "best.pt")["return"] == 10
    )
    assert runs.read_checkpoint(tmp_path / "best-1.pt")["return"] == 45 and not run.plan.env_kwargs


def test_a_task_without_a_name_is_known_by_what_the_best_agent_earns_in_it(tmp_path):
    rl.train("ppo", lambda: Clock((9,)), 16, out=tmp_path, eval_every=16, **TINY)
    rl.resume(tmp_path, lambda: Clock((9,)), steps=32)
    assert not (tmp_path / "best-1.pt").exists()
    with pytest.warns(UserWarning, match="earlier task"):
        rl.resume(tmp_path, lambda: Clock((2,)), steps=48)
    assert runs.read_checkpoint(tmp_path / "best.pt")["return"] == 3


def test_what_a_kill_left_behind_is_cleared_away(tmp_path):
    run = rl.train("ppo", Clock, 16, out=tmp_path, **TINY)
    names = ("checkpoint.pt.0123abcd", "agent.pt.0123abcd", "agent.pt.4567abcd", "notes")
    for name in names:
        (tmp_path / f"{name}.partial").touch()
    os.utime(tmp_path / f"{names[1]}.partial", (0, 0))  # the next is still being written
    rl.resume(tmp_path, Clock)
    rl.save(run.agent, tmp_path / "agent.pt")
    assert {file.stem for file in tmp_path.glob("*.partial")} == set(names[2:])


def test_an_agent_alone_cannot_be_resumed_and_says_what_can_be_done(tmp_path):
    rl.train("ppo", Clock, 16, out=tmp_path, eval_every=16, **TINY)
    shutil.copy(tmp_path / "best.pt", tmp_path / "checkpoint.pt")
    with pytest.raises(ValueError, match="no optimiser.*init="):
        rl.resume(tmp_path, Clock)


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (MemoryError(), MemoryError),
        (RuntimeError("unable to mmap 9 bytes: Cannot allocate memory (12)"), MemoryError),
        (OSError(24, "Too many open files"), OSError),
    ],
)
def test_a_sound_checkpoint_is_not_called_damaged(tmp_path, monkeypatch, failure, kind):
    def fail(*arguments, **options):
        raise failure

    rl.train("ppo", Clock, 16, out=tmp_path, **TINY)
    monkeypatch.setattr(torch, "load", fail)
    with pytest.raises(kind, match="free memory|open files"):
        rl.load(tmp_path)


def test_replay_is_allocated_once_to_resume_and_not_read_to_play(tmp_path):
    def env():
        return Sampled(gym.spaces.Box(0, 1, (5000,)), gym.spaces.Discrete(2))

    def peak(read):
        tracemalloc.start()
        read()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    options = {"buffer_size": 800, "warmup": 700, "update_every": 999, "hidden_size": 2}
    replay = rl.train("drqn", env, 800, out=tmp_path, **options).agent.replay.observations
    assert peak(lambda: runs.read_checkpoint(tmp_path, with_replay=True)) < replay.nbytes / 4

    data = bytearray((file := tmp_path / "checkpoint.pt").read_bytes())
    data[data.index(replay[5, 0].tobytes())] ^= 1
    file.write_bytes(data)
    assert np.isfinite(rl.evaluate(rl.load(tmp_path), env, 1))
    with pytest.raises(ValueError, match="damaged"):
        rl.resume(tmp_path, env)
