import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from toys import Clock

from rnnrl_lessons import studies
from rnnrl_lessons.agents import PPO
from rnnrl_lessons.studies import Arm, Contrast, Panel, Study, reports, running, store, tuning
from rnnrl_lessons.studies.arms import run_once

RELEASED = Path(__file__).parents[1] / "fixtures" / "study-format-1"
ARM = Arm("a", "ppo", "CartPole-v1", 64, rates=(0.01, 0.1, 1.0), tuning_seeds=3, widenings=2)


def run(arm, folder, seeds=1):
    panel = Panel("Title", ("return",), {arm.name: arm})
    studies.run(study := Study("Why?", {"only": panel}), folder, seeds, jobs=1)
    return study


@pytest.fixture
def scoring(monkeypatch):
    """Stands a function of the seed and the rate in for training."""

    def use(score):
        def fake(arm, seed, rate):
            found = {"error": "", "return": score(seed, rate), **arm.recipe(rate)}
            return {"arm": arm.name, "seed": seed, **found}

        monkeypatch.setattr(running, "run_once", fake)

    return use


@pytest.mark.parametrize(
    ("ideal", "added", "used"),
    [(0.1, [], 0.1), (1, [10], 1), (0.001, [0.001, 0.0001], 0.001), (1e6, [10, 100], 100)],
)
def test_the_grid_widens_until_the_best_is_inside(tmp_path, scoring, ideal, added, used):
    scoring(lambda seed, rate: -abs(math.log(rate / ideal)))
    study = run(ARM, tmp_path)
    tried = {store.key(row) for row in store.read(ARM, tmp_path, "tune")}
    assert tried == {(seed, rate) for seed in (100, 101, 102) for rate in [*ARM.rates, *added]}
    assert store.key(*store.read(ARM, tmp_path)) == (0, used)
    assert ("(edge)" in studies.table(study.panels["only"], tmp_path)) == (used != ideal)
    scoring(None)
    run(ARM, tmp_path)  # nothing is refused, and nothing is run again


def test_one_lucky_seed_does_not_choose_the_rate(tmp_path, scoring):
    scoring(lambda seed, rate: {0.1: 2, 1.0: 5 * (seed == 100)}.get(rate, 0))
    run(ARM, tmp_path)
    assert tuning.best_rate(ARM, tmp_path) == 0.1


@pytest.mark.parametrize(("goal", "steps"), [(-1, 64), (2, 160)])
def test_a_race_ends_at_its_goal_or_its_limit(goal, steps):
    """16 environments end 32 episodes of two steps in 64 steps."""
    measures = (lambda run: {"taken": run.step},)
    arm = Arm("a", "ppo", "rnnrl/Corridor-v0", 160, {}, {"length": 1}, measures=measures)
    assert run_once(replace(arm, goal=goal), 0, 0.01)["taken"] == steps


def test_a_race_goes_on_if_the_newest_weights_miss_the_goal():
    class PaysTheAction(Clock):
        def step(self, action):
            return self.observe(), float(action), True, False, {}

    class Undone(PPO):
        """Its training episodes take the right action, and its tests the wrong one."""

        def explore(self, *given, **named):
            actions, extras = super().explore(*given, **named)
            return torch.ones_like(actions), extras

        def choose(self, features, greedy, allowed=None):
            return torch.zeros_like(super().choose(features, greedy, allowed))

    arm = Arm("a", Undone, PaysTheAction, 160, goal=0.9, measures=(lambda r: {"taken": r.step},))
    row = run_once(arm, 0, 0.01)
    assert (row["training_return"], row["return"], row["taken"]) == (1, 0, 160)


def test_results_are_stale_only_once_the_revision_rises_and_are_then_kept(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED, tmp_path / "old")
    arm = Arm("cartpole", "ppo", "rnnrl/CartPoleNoVel-v1", 20_480)
    monkeypatch.setattr(reports, "REVISION", 1)
    assert not studies.stale(run(arm, folder, seeds=2), folder)
    monkeypatch.setattr(reports, "REVISION", 2)
    with pytest.warns(UserWarning, match="other training code, such as cartpole"):
        study = run(arm, folder, seeds=2)
    assert studies.stale(study, folder) == ["cartpole"]
    assert (folder / "cartpole.csv").read_bytes() == (RELEASED / "cartpole.csv").read_bytes()
    panel = studies.stored(folder)
    assert panel.measures == ("return", "cpu_seconds", "training_return")
    assert studies.scores(panel.arms["cartpole"], "training_return", folder) == [300.1, 174.37]


@pytest.mark.parametrize(
    ("gap", "spread", "seeds", "answer"),
    [
        (-5, 1, 8, "Clear: “a” less “b”, final return, is -5.0 ("),
        (0.5, 0.01, 8, "Does not matter (within 1)"),
        (0.5, 1, 8, "Undecided"),
        (5, 0, 4, "Undecided"),
    ],
)
def test_a_finding_is_no_stronger_than_its_interval(tmp_path, scoring, gap, spread, seeds, answer):
    arms = {name: replace(ARM, name=name, rates=(0.1,)) for name in "ab"}
    for arm, shift in zip(arms.values(), (gap, 0)):
        scoring(lambda seed, rate, shift=shift: shift + spread * seed)
        run(arm, tmp_path, seeds)
    panel = Panel("Title", ("return",), arms, (Contrast("a", "b", "return", 1),))
    assert studies.findings(panel, tmp_path)[0].startswith(answer)


def test_a_clear_findings_interval_is_not_rounded_to_zero(tmp_path):
    arms = {name: replace(ARM, name=name) for name in "ab"}
    for seed in range(5):
        studies.record("a", tmp_path, seed, {"return": 500.25})
        studies.record("b", tmp_path, seed, {"return": 500.05})
    panel = Panel("Title", ("return",), arms, (Contrast("a", "b", "return", 0.1),))
    assert studies.findings(panel, tmp_path)[0].endswith("is 0.2 (0.2 to 0.2).")
