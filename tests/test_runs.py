import csv
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rnnrl_lessons as rl
from rnnrl_lessons import runs
from rnnrl_lessons.agents.ppo import PPOSettings
from rnnrl_lessons.runs.checkpoints import capture

CORRIDOR, PENDULUM = "rnnrl/Corridor-v0", "rnnrl/PendulumNoVel-v1"
SMALL = {"n_envs": 2, "hidden_size": 4, "head_sizes": (8,)}
REPLAY = {
    "buffer_size": 60,
    "batch_size": 2,
    "sequence_length": 4,
    "start_state": "stored",
    "burn_in": 1,
    "n_step": 2,
    "warmup": 10,
    "update_every": 16,
}


def train(out=None, algorithm="ppo", env=None, steps=80, **more):
    name = getattr(algorithm, "name", algorithm)
    own = {"rollout_length": 10, "epochs": 1, "minibatches": 1} if name == "ppo" else REPLAY
    if env is None:
        env, kwargs = CORRIDOR, {"length": 2}
        if name in ("sac", "td3"):
            env, kwargs = PENDULUM, {"max_episode_steps": 3}
        more = {"env_kwargs": kwargs, **more}
    return rl.train(algorithm, env, steps, out=out, **SMALL | own | more)


def stop_at(step):
    return lambda run: run.step >= step


def rows(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}


def assert_same(a, b):
    if isinstance(a, dict):
        assert a.keys() == b.keys()
        a, b = list(a.values()), [b[key] for key in a]
    if isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    else:
        assert torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b


def play(agent):
    space, player = agent.observations.space, agent.player()
    space.seed(0)
    actions = [np.asarray(player.act(space.sample(), 0.5)).tolist() for _ in range(6)]
    return [actions, player.state.tolist()]


class Task(gym.Env):
    """Three steps of random observations, unless `spoil` changes what a step returns."""

    def __init__(self, observations=None, actions=None, spoil=lambda result: result):
        self.observation_space = observations or spaces.Box(-1, 1, (2,))
        self.action_space, self.spoil = actions or spaces.Discrete(2), spoil
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        return self.spoil((self.observation_space.sample(), 1.0, self.time == 3, False, {}))


# The folder


def test_folder_holds_settings_versions_and_the_logs(tmp_path):
    run = train(tmp_path, eval_every=40, eval_episodes=2, gamma=0.75)
    about = json.loads((tmp_path / "settings.json").read_text())
    assert about["format"] == runs.FORMAT and about["versions"]["gymnasium"] == gym.__version__
    assert about["settings"]["gamma"] == 0.75 and about["plan"]["env_kwargs"] == {"length": 2}
    for log, name in runs.LOGS.items():
        table = getattr(run, log)
        expected = [dict(zip(table, map(str, row))) for row in zip(*table.values())]
        assert expected and rows(tmp_path / name) == expected
    assert run.history["length"] == [3] * 26 and run.evaluations["step"] == [40, 80]
    assert torch.load(tmp_path / "checkpoint.pt", weights_only=True)["step"] == 80


def test_saving_and_evaluating_do_not_change_the_run(tmp_path):
    plain, watched = train(), train(tmp_path, eval_every=20, eval_episodes=1)
    assert_same(capture(plain.agent), capture(watched.agent))
    assert plain.history == watched.history != train(seed=1).history


@pytest.mark.parametrize(("patience", "gap"), [(1e9, 8), (-1, 2)])
def test_saves_at_every_tenth_and_when_the_last_save_is_old(tmp_path, monkeypatch, patience, gap):
    monkeypatch.setattr(runs.folder, "_SECONDS_BETWEEN_CHECKPOINTS", patience)
    saved = set()
    train(tmp_path, "drqn", callback=lambda run: saved.add(runs.read_checkpoint(tmp_path)["step"]))
    assert saved == set(range(0, 80, gap))


def test_nothing_is_overwritten(tmp_path):
    train(tmp_path, steps=10)
    before = contents(tmp_path)
    for out in (tmp_path, tmp_path / "settings.json"):
        with pytest.raises(FileExistsError, match="never overwrites"):
            train(out)
    rl.resume(tmp_path)  # it has finished, so there is nothing to do
    assert contents(tmp_path) == before


def test_a_refused_run_leaves_no_folder(tmp_path):
    for wrong in ({"gamma": 2}, {"env": "Nothing-v0"}, {"device": "tpu"}, {"tensorboard": "no"}):
        with pytest.raises(ValueError):
            train(tmp_path / "run", **wrong)
    assert not (tmp_path / "run").exists()


def test_a_run_in_progress_cannot_be_resumed(tmp_path):
    with pytest.raises(ValueError, match="Another process is training"):
        train(tmp_path, callback=lambda run: rl.resume(tmp_path))


def test_tensorboard_shows_each_episode_once_after_a_resume(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, tensorboard=True, callback=lambda run: 1 / (run.step - 46) > 1)
    run = rl.resume(tmp_path)
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    shown = [(event.step, event.value) for event in board.Scalars("history/return")]
    steps, returns = (np.array(run.history[name]).reshape(-1, 2) for name in ("step", "return"))
    assert shown == list(zip(steps[:, 0], returns.mean(1))) and returns.std(1).any()
    assert board.Scalars("diagnostics/loss")


# Resuming


@pytest.mark.parametrize("algorithm", ["ppo", "drqn", "sac", "td3"])
def test_a_checkpoint_restores_weights_normalisation_optimiser_and_replay(tmp_path, algorithm):
    run = train(tmp_path, algorithm, steps=160, callback=stop_at(70))
    agent, back = run.agent, runs.read(tmp_path, None, None, {}, to_train=True).agent
    assert_same(agent.state_dict(), back.state_dict())
    assert_same(agent.optimizer.state_dict(), back.optimizer.state_dict())
    assert (back.updates, back.progress) == (agent.updates, agent.progress) > (0, 0)
    assert back.reward_scale.divisor == agent.reward_scale.divisor != 1
    assert play(back) == play(agent)
    if algorithm != "ppo":
        assert back.steps_seen == 70
        np.testing.assert_equal(vars(back.replay), vars(agent.replay))


def test_resume_drops_later_rows_and_joins_no_episodes(tmp_path):
    with pytest.raises(ZeroDivisionError):  # after the checkpoint at 40, in mid-episode
        train(tmp_path, "drqn", buffer_size=200, callback=lambda run: 1 / (run.step - 46) > 1)
    assert rows(tmp_path / "episodes.csv")[-1]["step"] == "42"
    run = rl.resume(tmp_path)
    ends = [int(row["step"]) for row in rows(tmp_path / "episodes.csv")]
    assert ends == sorted(2 * [*range(6, 40, 6), *range(46, 81, 6)])
    assert set(run.history["length"]) == {3}
    # Rows 24 and 25 are the unfinished episode, 26 is where it led, and 27 begins a new one.
    replay = run.agent.replay
    assert replay.ages[24:29, 0].tolist() == [0, 1, 2, 0, 1]
    assert replay.acted[24:29, 0].tolist() == [True, True, False, True, True]
    assert not replay.terminated[24:27].any()


@pytest.mark.parametrize("room", [10, 5000], ids=["while logging", "while saving"])
def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, room):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(run):
        if run.step == 42:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    try:
        with pytest.raises(OSError, match="make room, then continue .* --resume"):
            train(tmp_path, callback=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert runs.read_checkpoint(tmp_path)["step"] == 40 and not list(tmp_path.glob("*.partial"))
    run = rl.resume(tmp_path)
    assert run.step == 80 and len(rows(tmp_path / "episodes.csv")) == 24


# Loading


def test_same_actions_in_a_new_process_which_imports_no_matplotlib(tmp_path):
    agents = {name: train(tmp_path / name, name, steps=40).agent for name in ("ppo", "sac")}
    code = (
        "import json, runpy, sys; import rnnrl_lessons as rl; "
        "assert 'matplotlib' not in sys.modules; "
        "play = runpy.run_path(sys.argv[1])['play']; "
        "print(json.dumps([play(rl.load(name)) for name in sys.argv[2:]]))"
    )
    command = [sys.executable, "-c", code, __file__, *agents]
    printed = subprocess.check_output(command, cwd=tmp_path)
    assert json.loads(printed) == [play(agent) for agent in agents.values()]


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[1, -1]], dtype=np.int32),
        spaces.MultiBinary([2, 1]),
        spaces.Box(np.float32([-1, 2]), np.float32([0, 7])),
    ],
    ids=["Discrete", "MultiDiscrete", "MultiBinary", "Box"],
)
def test_every_kind_of_space_survives(tmp_path, actions):
    inner = spaces.Tuple([spaces.MultiBinary(2), spaces.Text(3), spaces.Box(0, 1, (), np.float64)])
    parts = [
        ("z", spaces.Box(0, 255, (5, 5, 1), np.uint8)),
        ("a", inner),
        ("one of", spaces.OneOf([spaces.Discrete(2), spaces.Box(-1, 1, (2,))])),
        ("flags", spaces.Box(0, 1, (2,), bool)),
        ("free", spaces.Box(-np.inf, np.inf, (1,))),
        ("like the actions", actions),
    ]

    def make():
        return Task(spaces.Dict(parts), actions)

    agent = train(tmp_path, "sac", make, steps=20, callback=stop_at(16)).agent
    back = rl.load(tmp_path)
    assert list(back.observations.space.items()) == parts and back.actions.space == actions
    assert play(back) == play(agent)
    assert rl.resume(tmp_path, make).step == 20


def test_own_encoder_and_memory_must_be_given_again(tmp_path):
    def linear(space):
        return nn.Linear(space.shape[0], 3)

    agent = train(tmp_path, encoder=linear, memory=nn.RNN, callback=stop_at(40)).agent
    with pytest.raises(ValueError, match="memory=RNN, encoder=linear"):
        rl.load(tmp_path)
    with pytest.raises(ValueError, match="weights do not fit"):
        rl.load(tmp_path, encoder=linear, memory=nn.GRU)
    assert play(rl.load(tmp_path, encoder=linear, memory=nn.RNN)) == play(agent)
    assert rl.resume(tmp_path, encoder=linear, memory=nn.RNN).step == 80


def test_a_subclass_that_only_learns_differently_loads_without_its_class(tmp_path):
    class Doubled(rl.agents.PPO):
        def advantages(self, rollout):
            return 2 * super().advantages(rollout)

    agent = train(tmp_path, Doubled, callback=stop_at(40)).agent
    assert play(rl.load(tmp_path)) == play(agent)
    with pytest.raises(ValueError, match="algorithm=Doubled"):
        rl.resume(tmp_path)
    assert type(rl.resume(tmp_path, algorithm=Doubled).agent) is Doubled


def test_a_subclass_that_acts_differently_is_needed_to_load(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class StubbornSettings(PPOSettings):
        favourite: int = 0

    class Stubborn(rl.agents.PPO):
        settings_class = StubbornSettings

        def choose(self, features, greedy, allowed=None):
            return torch.full((len(features),), self.settings.favourite)

    train(tmp_path, Stubborn, steps=10, favourite=1)
    with pytest.raises(ValueError, match="algorithm=Stubborn"):
        rl.load(tmp_path)
    assert play(rl.load(tmp_path, algorithm=Stubborn))[0] == [1] * 6


def test_an_environment_given_as_code_must_be_given_again(tmp_path):
    train(tmp_path, env=Task, callback=stop_at(20))
    with pytest.raises(ValueError, match="given as code"):
        rl.resume(tmp_path)
    with pytest.raises(ValueError, match="was made for observations"):
        rl.resume(tmp_path, lambda: Task(spaces.Discrete(2)))


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_damaged_foreign_and_newer_checkpoints_are_named(tmp_path):
    weights = train(tmp_path, steps=10).agent.value_head[0].weight.detach().numpy().tobytes()
    file = tmp_path / "checkpoint.pt"
    good = file.read_bytes()
    for raw in (b"", good[: len(good) // 2], good.replace(weights, weights[::-1])):
        file.write_bytes(raw)
        with pytest.raises(ValueError, match="is damaged"):
            rl.load(tmp_path)
    for data in ({"weight": torch.ones(1)}, {"format": 1}, MakesAFolder(tmp_path / "ran")):
        torch.save(data, file)
        with pytest.raises(ValueError, match="not a checkpoint of this library"):
            rl.resume(tmp_path)
    assert not (tmp_path / "ran").exists()
    torch.save({"format": runs.FORMAT + 1}, file)
    with pytest.raises(ValueError, match="from a newer release"):
        rl.load(file)
    with pytest.raises(FileNotFoundError, match="no checkpoint.pt"):
        rl.load(tmp_path / "elsewhere")


# Faulty environments


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda result: (result[0] * np.nan, *result[1:]), "NaN or infinity in its observation"),
        (lambda result: (result[0], np.nan, *result[2:]), "the reward nan"),
        (lambda result: (np.zeros(3), *result[1:]), r"shape \(3,\) .* declares \(2,\)"),
        (lambda result: (*result[:3], {}), "old Gym API"),
    ],
)
def test_a_faulty_environment_is_named_in_training_and_in_evaluation(spoil, words):
    agent = train(env=Task, steps=2).agent
    with pytest.raises((ValueError, TypeError), match=words):
        train(env=lambda: Task(spoil=spoil))
    with pytest.raises((ValueError, TypeError), match=words):
        rl.evaluate(agent, Task(spoil=spoil))


def test_an_endless_episode_stops_evaluation():
    agent, endless = train(env=Task, steps=2).agent, Task(spoil=lambda r: (*r[:2], False, *r[3:]))
    assert rl.evaluate(agent, Task, 30, max_steps=3).tolist() == [3] * 30
    with pytest.raises(ValueError, match="did not end within 50 steps"):
        rl.evaluate(agent, endless, max_steps=50)
