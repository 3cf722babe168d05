"""`drqn.py` and `sac.py` at the edges, and the study that chapters 7 and 8 plot."""

import importlib
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import BOX, Clock

from rnnrl_lessons.studies import store

ROOT = Path(__file__).parents[1]


@pytest.fixture
def imported(monkeypatch):
    for folder in ("notebooks/programs", "benchmarks"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


@pytest.fixture(params=["drqn", "sac"])
def program(request, imported):
    torch.manual_seed(0)
    return imported(request.param)


def clocks(program, wrap=lambda env: env):
    def make():
        return wrap(Clock((2, 5), action_space=BOX if program.__name__ == "sac" else None))

    return program.make_envs(gym.envs.registration.EnvSpec("Toy", make, disable_env_checker=True))


def showing(program, reading):
    """A new agent and its environments, which show `reading(time)` in float64."""
    space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def wrap(env):
        return gym.wrappers.TransformObservation(
            env, lambda seen: np.array([reading(int(seen[0]))]), space
        )

    envs = clocks(program, wrap)
    return program.new_agent(envs), envs


@pytest.mark.parametrize(("middle", "swing"), [(5_400_000, 0.1), (0, 1e-9)])
def test_a_small_swing_reaches_the_network_at_full_size(program, middle, swing):
    agent, envs = showing(program, lambda time: middle + swing * (-1) ** time)
    collector = program.Collector(envs, agent, seed=0)
    high, low = (collector.step(noise=1)["inputs"][0, 0] for _ in range(2))
    assert high.dtype == torch.float32 and 0.5 < high < 1.5 and -1.5 < low < -0.5


@pytest.mark.parametrize(("constant", "expected"), [(0.0, 0.01), (0.1, 0.01), (-50.3, 0.01 / 50.3)])
def test_a_constant_feature_that_moves_a_little_stays_small(program, constant, expected):
    agent, _ = showing(program, lambda time: constant)
    moved = agent.normalizer(torch.tensor([[constant + 0.01]], dtype=torch.float64))
    assert moved.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("shown", [True, False])
def test_last_action_decides_whether_it_is_an_input(program, monkeypatch, shown):
    monkeypatch.setattr(program, "LAST_ACTION", shown)
    envs = clocks(program)
    collector = program.Collector(envs, program.new_agent(envs), seed=0)
    first, second = (collector.step(noise=1)["inputs"][:, 2:] for _ in range(2))
    assert not first.any() and second.any(-1).tolist() == [shown] * program.N_ENVS


@pytest.mark.parametrize(("reported", "returns"), [(True, {3, 15}), (False, {-2, -5})])
def test_the_score_is_the_tasks_own_where_it_reports_one(program, reported, returns):
    def wrap(env):
        env = gym.wrappers.RecordEpisodeStatistics(env) if reported else env
        return gym.wrappers.TransformReward(env, lambda reward: -1.0)

    envs = clocks(program, wrap)
    collector = program.Collector(envs, agent := program.new_agent(envs), seed=0)
    for _ in range(12):
        collector.step(noise=1)
    assert set(collector.returns) == returns
    assert min(returns) < program.evaluate(agent, envs, seed=0) < max(returns)


def test_the_last_update_still_has_a_learning_rate(program, monkeypatch):
    rates = []
    monkeypatch.setattr(program, "WARMUP", 32)
    monkeypatch.setattr(program, "evaluate", lambda *_: 0)
    monkeypatch.setattr(
        program, "update", lambda *given: rates.append(given[2].param_groups[0]["lr"])
    )
    program.train(None, 96, seed=0)
    assert rates[-1] == pytest.approx(program.LEARNING_RATE / 6)


def test_the_study_runs_at_toy_size_and_each_arm_learns_differently(
    imported, monkeypatch, tmp_path
):
    study, sums = imported("replay_states"), []

    def watched(train, *given):
        score, agent, buffer = train(*given)
        sums.append(sum(weights.double().sum().item() for weights in agent.parameters()))
        return score, agent, buffer

    edited = study.programs()
    for program in edited.values():
        program.WARMUP, program.train = 128, partial(watched, program.train)
    monkeypatch.setattr(study, "programs", lambda: edited)
    steps = {"drqn": 320, "echo": 320, "sac": 192}
    study.run(tmp_path, steps, dict.fromkeys(steps, range(1)))
    for name, (low, high) in {"drqn": (5, 500), "echo": (0, 1), "sac": (-2000, 0)}.items():
        runs = [store.read(arm, tmp_path / name) for arm in study.ARMS[name]]
        assert all(low < run["return"] <= high for (run,) in runs)
    assert len(set(sums)) == len(edited)


def test_the_stored_study_has_every_seed_of_every_arm(imported):
    study = imported("replay_states")
    for name, arms in study.ARMS.items():
        for arm in arms:
            found = [(run["seed"], run["steps"]) for run in store.read(arm, study.FOLDER / name)]
            assert found == [(seed, study.STEPS[name]) for seed in study.SEEDS[name]]


def test_sac_gives_the_log_probabilities_of_torchs_squashed_normal(imported):
    torch.manual_seed(0)
    actions, log_probs = imported("sac").squashed_sample(torch.tensor([0.3, -1.0]).repeat(5, 1))
    normal = torch.distributions.Normal(0.3, torch.tensor(-1.0).exp())
    squashed = torch.distributions.TransformedDistribution(
        normal, torch.distributions.TanhTransform()
    )
    assert torch.allclose(log_probs, squashed.log_prob(actions[:, 0]), atol=1e-5)
