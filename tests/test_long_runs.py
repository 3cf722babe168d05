"""The long runs of chapters 11 and 12, at toy size, and the pages that report them."""

import importlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import Sampled

from rnnrl_lessons import studies

ROOT = Path(__file__).parents[1]
SCREEN = gym.spaces.Box(0, 255, (42, 40, 1), np.uint8)
SENSES, MOTORS = gym.spaces.Box(-5, 5, (4,)), gym.spaces.Box(-1, 1, (3,))


@pytest.fixture
def published(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("published")


def toy(experiment):
    """The same program, on five-step episodes with the same kind of spaces."""
    spaces = (SCREEN, gym.spaces.Discrete(6)) if "Pong" in experiment.env else (SENSES, MOTORS)
    env = gym.envs.registration.EnvSpec("Toy", lambda: Sampled(*spaces))
    sooner = {"WARMUP": 100} if "WARMUP" in experiment.constants else {}
    return replace(experiment, env=env, constants=experiment.constants | sooner)


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("pong", "ppo"),
        ("pong", "drqn"),
        ("hopper-p", "sac"),
        ("hopper-p", "sac-no-memory"),
        ("cheetah-v", "ppo"),
    ],
)
def test_a_run_is_recorded_and_its_agent_loads(published, task, name, monkeypatch, tmp_path):
    long_runs = published.long_runs
    monkeypatch.setitem(long_runs.EXPERIMENTS[task], name, toy(long_runs.EXPERIMENTS[task][name]))
    long_runs.run(task, name, 7, tmp_path, steps=300)
    (curve,) = studies.groups(tmp_path / task)[name]
    assert curve.measures["steps"] == 300 and 3 < curve.measures["return"] < 8

    _, _, agent = long_runs.load(task, name, tmp_path)
    for key, stored in torch.load(tmp_path / task / f"{name}-7.pt").items():
        assert torch.equal(agent.state_dict()[key].to(stored.dtype), stored)


@pytest.mark.filterwarnings("ignore:warmup")
def test_a_recipes_run_is_recorded(published, monkeypatch, tmp_path):
    experiments = published.long_runs.EXPERIMENTS["hopper-p"]
    short = replace(experiments["sac"], env=lambda: Sampled(SENSES, MOTORS))
    monkeypatch.setitem(experiments, "sac", short)
    published.recipe("hopper-p", "td3", "7", steps=300, out=tmp_path)
    (row,) = studies.store.read("td3", tmp_path / "hopper-p")
    assert (row["seed"], row["steps"]) == (7, 300) and 2 < row["return"] < 12


@pytest.mark.parametrize("name", ["ppo", "ppo-no-memory"])
def test_only_the_control_forgets(published, name):
    memory = published.long_runs.EXPERIMENTS["maze"][name].program().Memory(3)
    inputs, state, starts = torch.randn(2, 5, 3), torch.zeros(5, 128), torch.zeros(2, 5).bool()
    other_past = inputs * torch.tensor([-1, 1])[:, None, None]
    first, second = (memory(x, state, starts)[0][1] for x in (inputs, other_past))
    assert torch.equal(first, second) == (name == "ppo-no-memory")


@pytest.fixture
def traces(published):
    return importlib.import_module("traces")


def test_traces_follow_their_equation_and_restart(traces):
    inputs = torch.tensor([10.0, 0, 0, 4, 0]).view(5, 1, 1)
    starts = torch.tensor([0, 0, 0, 1, 0]).bool()[:, None]
    rows, state = traces.Traces(1, (0, 0.8))(inputs, torch.zeros(1, 2), starts)
    expected = [[10, 0, 0], [0, 10, 2], [0, 0, 1.6], [4, 4, 4], [0, 4, 4]]
    torch.testing.assert_close(rows[:, 0], torch.tensor(expected))
    torch.testing.assert_close(state, torch.tensor([[0, 3.2]]))


def test_whitening_shows_a_faint_difference_and_leaves_a_constant_alone(traces):
    torch.manual_seed(0)
    height, speed = torch.randn(2, 4000)
    rows = torch.stack([height + 0.1 * speed, torch.full([4000], 3), height, 0 * height], dim=1)
    (memory := traces.Traces(2, (0,))).measure(rows)
    white = memory.whiten(rows)
    assert (white[:, 0] - white[:, 2]).std() > 0.5 and white[:, 1::2].abs().max() < 1e-3


def test_the_two_rows_of_a_window_give_the_loss_of_all_rows(published):
    """`TRACES` values only the row at which a target stops, which an episode's end may move."""
    experiment = toy(published.long_runs.EXPERIMENTS["hopper-p"]["sac"])
    sac = replace(experiment, constants=experiment.constants | {"N_STEP": 3}).program()
    _, agent, buffer = sac.train(experiment.env, 600, seed=0)
    batch = sac.sample(buffer, 64, 1, 0, 3)
    batch["terminated"][:] = False  # so every end is a time limit, and bootstraps
    assert len(batch["acted"][:-1].cumprod(0).sum(0).unique()) == 4
    sac.squashed_sample = partial(sac.squashed_sample, noise=0)

    features = agent.memory.whiten(sac.unroll_window(agent.memory, batch, batch["state"]))
    proposed, log_probs = sac.squashed_sample(agent.actor(features))
    values = agent.q(features, proposed).amin(0) - agent.log_temperature.exp() * log_probs
    targets = sac.n_step_targets(batch, values, sac.GAMMA, 3)
    losses = sac.critic_loss(agent, features[:1], batch["actions"][:1], targets)
    losses += sac.actor_loss(agent, features[:1], proposed[:1], log_probs[:1])
    torch.testing.assert_close(sac.sac_loss(agent, agent, batch), losses[batch["mask"]].mean())


def test_a_falls_cost_reaches_replay_but_not_the_score_or_the_inputs(published):
    experiment = toy(published.long_runs.EXPERIMENTS["hopper-p"]["sac"])
    sac = experiment.program()
    envs = sac.make_envs(experiment.env)
    collector = sac.Collector(envs, sac.new_agent(envs), seed=0)
    row = collector.step(noise=1)  # it pays 1, and some fall at once
    assert set(row["rewards"][row["terminated"]].tolist()) == {1 - sac.FALL}
    assert set(row["rewards"][~row["terminated"]].tolist()) == {1}
    assert set(collector.returns) == set(collector.last_actions[:, -1].tolist()) == {1}


def test_the_stack_holds_the_last_four_frames(published):
    stacked, plain = published.long_runs.stacked_pong(), gym.make("rnnrl/FlickeringPong-v0")
    stacked.reset(seed=1), plain.reset(seed=1)
    seen, frames = zip(*((stacked.step(2)[0], plain.step(2)[0]) for _ in range(20)))
    assert seen[-1].any() and np.array_equal(seen[-1], np.concatenate(frames[-4:], axis=-1))


def test_the_stored_runs_are_of_todays_experiments(published):
    for task, experiments in published.long_runs.EXPERIMENTS.items():
        assert studies.groups(published.RESULTS / task).keys() <= experiments.keys()
        for name, experiment in experiments.items():
            experiment.program()  # its diffs still apply
            for row in studies.store.read(name, published.RESULTS / task):
                assert row["steps"] == experiment.steps
                assert row["agent"].startswith(f"{experiment.file} with {experiment.constants};")


def test_the_tables_are_up_to_date(published):
    for page, text in published.pages_with_tables().items():
        assert page.read_text(encoding="utf-8") == text, "Run benchmarks/published.py."


def test_the_stored_films_and_weights_are_small(published):
    files = (file for task in published.TASKS for file in (published.RESULTS / task).iterdir())
    assert 0 < sum(file.stat().st_size for file in files) < 5e6
