from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from toys import Clock, collect, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons import studies
from rnnrl_lessons.studies import STUDIES, Arm, measures, store, tuning, variants
from rnnrl_lessons.studies.arms import run_once

ARMS = {arm.name: arm for study in STUDIES.values() for arm in study.arms}
LONG = partial(Clock, lengths=(7, 30))


@pytest.mark.parametrize("name", STUDIES)
def test_each_study_runs_at_toy_size(name, tmp_path):
    study = STUDIES[name].scaled(0.04 if name == "start-state" else 0.01)
    for panel in study.panels.values():
        for label, arm in panel.arms.items():
            short = {name: min(length, 20) for name, length in arm.env_kwargs.items()}
            panel.arms[label] = replace(arm, rates=arm.rates[:1], env_kwargs=short)
    studies.run(study, tmp_path, seeds=1, jobs=1)
    assert not studies.failures(study, tmp_path)
    for panel in study.panels.values():
        for arm in panel.arms.values():
            # So short a run may end no episode.
            for measure in {*panel.measures} - {"training_return", "drift_1", "drift_6"}:
                assert len(studies.scores(arm, measure, tmp_path)) == 1, (arm, measure)


def test_a_name_means_one_arm():
    for study in STUDIES.values():
        for panel in study.panels.values():
            assert all(arm == ARMS[arm.name] for arm in panel.arms.values())


@pytest.mark.parametrize("name", STUDIES)
def test_the_book_holds_every_seed_of_todays_arms(name):
    seeds = range(5 if name == "memory" else 10)
    for panel in STUDIES[name].panels.values():
        for arm in panel.arms.values():
            store.check_same_recipe(arm, store.BOOK)
            rate = tuning.best_rate(arm, store.BOOK)
            assert list(map(store.key, store.read(arm))) == [(seed, rate) for seed in seeds]
            tried = list(map(store.key, store.read(arm, role="tune")))
            assert tried == tuning.trials(arm, store.BOOK)
            assert all(len(studies.scores(arm, each)) == len(seeds) for each in panel.measures)


def test_few_widened_grids_end_at_an_edge():
    edges = [tuning.at_edge(arm, store.BOOK) for arm in ARMS.values() if arm.widenings]
    assert sum(edges) <= len(edges) / 4


def test_the_book_holds_no_other_results():
    assert {file.stem for file in store.BOOK.glob("*.csv")} == ARMS.keys()


def test_results_of_format_1_open():
    folder = Path(__file__).parents[1] / "fixtures" / "study-format-1"
    arm = Arm("cartpole", "ppo", "rnnrl/CartPoleNoVel-v1", 20_480)
    rows = store.read(arm, folder, role=None)
    assert [row["seed"] for row in rows] == [0, 1, 100, 100]
    assert studies.scores(arm, "training_return", folder) == [300.1, 174.37]
    assert (rows[0]["anneal"], rows[0]["previous_action"], rows[0]["gamma"]) == (True, None, 0.99)


def rollout_of(cls, **settings):
    agent = make_agent(cls, LONG, **settings)
    return agent, agent.make_rollout(collect(agent, LONG, 15)[3:])


def worst_ratio(agent, rollout):
    batches = list(agent.batches(rollout, rollout.values))
    errors = [(agent(b)[0].log_prob(b.actions) - b.log_probs)[b.mask] for b in batches]
    return torch.cat(errors).abs().max().item(), batches


def test_flatten_and_pad_holds_each_step_once_and_reproduces_acting():
    agent, rollout = rollout_of(variants.FlattenAndPad, minibatches=4)
    error, batches = worst_ratio(agent, rollout)
    seen = torch.cat([batch.advantages[batch.mask] for batch in batches])
    assert torch.equal(seen.sort().values, rollout.values.flatten().sort().values)
    assert len(batches) == 4 and error < 1e-5


def test_zeroing_at_a_change_of_environment_zeroes_only_there():
    agent, rollout = rollout_of(variants.ZeroAtChange, minibatches=4)
    error, batches = worst_ratio(agent, rollout)
    zeroed = torch.cat([b.advantages[0][~b.states["critic"].any(1)] for b in batches])
    assert sorted(zeroed.tolist()) == sorted(rollout.values[0].tolist()) and error > 1e-3


def test_refreshed_sequences_equal_one_long_unroll_with_new_weights():
    agent, rollout = rollout_of(variants.Refreshing, sequence_length=4, minibatches=1)
    with torch.no_grad():
        for weights in agent.trunks.parameters():
            weights.mul_(1.5)
    (batch,) = agent.batches(rollout, rollout.values)
    for name, trunk in agent.trunks.items():
        whole, _ = trunk(rollout.inputs, rollout.states[name][0], rollout.starts)
        pieces, _ = trunk(batch.inputs, batch.states[name], batch.starts)
        torch.testing.assert_close(torch.cat(pieces.chunk(3, dim=1)), whole)


@pytest.mark.parametrize("rate", [0, 0.01])
def test_states_drift_only_if_the_weights_move(rate):
    settings = {"n_envs": 3, "rollout_length": 12, "sequence_length": 4, "epochs": 3}
    arm = Arm("a", variants.Watched, Clock, 72, settings, episodes=1, measures=(measures.drift,))
    row = run_once(arm, 0, rate)
    assert 0.1 < row["drift_1"] < row["drift_3"] if rate else row["drift_3"] < 1e-3


@pytest.mark.parametrize("algorithm", ["drqn", "sac"])
def test_q_discrepancy_is_zero_exactly_when_the_state_is_right(algorithm):
    def measure(**settings):
        frozen = {"learning_rate": 0, "normalize_observations": False, "sequence_length": 3}
        run = rl.train(
            algorithm,
            "rnnrl/Corridor-v0" if algorithm == "drqn" else "Pendulum-v1",
            320,
            **frozen,
            **settings,
        )
        return measures.q_discrepancy(run)["q_discrepancy"]

    zeros = measure(start_state="zero", burn_in=0)
    assert zeros > measure(start_state="zero", burn_in=4) > 0.1
    assert measure(start_state="stored", burn_in=0) < 0.01 > measure(burn_in="episode")
