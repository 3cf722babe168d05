"""Runs are grouped by all but their seed, and summed up as a study's are."""

import numpy as np
import pytest
from toys import TINY

import rnnrl_lessons as rl
from rnnrl_lessons import studies
from rnnrl_lessons.cli import main
from rnnrl_lessons.studies.curves import Curve


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs")
    for memory in ("lstm", "none"):
        for seed in range(2):
            options = {"env_kwargs": {"length": 2}, "memory": memory, "eval_every": 32} | TINY
            options |= {"eval_episodes": 4, "threads": 1 + seed, "progress": False}
            rl.train("ppo", "rnnrl/TMaze-v0", 64, seed, path / f"{memory}-{seed}", **options)
    return path


def test_seeds_come_together_under_what_tells_them_from_the_rest(folder):
    groups = studies.groups(*sorted(folder.iterdir()))
    assert {k: len(v) for k, v in groups.items()} == {"memory=lstm": 2, "memory=none": 2}
    logs = rl.runs.read_checkpoint(folder / "none-1")["logs"]
    assert groups["memory=none"][1].values == logs["history"]["return"]
    assert groups["memory=none"][1].measures["last evaluation"] == logs["evaluations"]["return"][-1]
    assert studies.groups(folder) == groups == studies.groups(folder, folder / "lstm-0")


def test_runs_without_a_second_seed_keep_their_folders_names(folder):
    names = [str(folder / "lstm-0"), str(folder / "none-1")]
    assert list(studies.groups(*names)) == names


def test_a_copy_of_a_run_is_not_counted_as_a_seed(folder, tmp_path):
    (tmp_path / "checkpoint.pt").write_bytes((folder / "lstm-0" / "checkpoint.pt").read_bytes())
    groups = studies.groups(folder, tmp_path)
    assert [len(each) for each in groups.values()] == [2, 2, 1] and str(tmp_path) in groups


def test_the_line_and_its_band_are_the_studies_estimate():
    finals = [1.0, 2, 3, 4, 100]
    curves = [Curve([10, 20, 20 + 30 * i], [0, x, x], {}) for i, x in enumerate(finals)]
    ax = studies.plot_curves({"a": curves}, {"theirs": 7}).axes[0]
    estimate = studies.iqm(finals)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[10, 0], [20, estimate.value]])
    assert {estimate.low, estimate.high} <= {*ax.collections[0].get_paths()[0].vertices[:, 1]}
    assert list(ax.lines[1].get_ydata()) == [7, 7]


def test_your_own_program_takes_the_same_path(tmp_path, capsys):
    for seed, score in enumerate([10, 30]):
        studies.record("mine", tmp_path, seed, {"return": score}, curve={200: score, 100 + seed: 1})
    (first, second) = studies.groups(tmp_path)["mine"]
    assert (second.steps, second.values) == ([101, 200], [1, 30])
    assert first.measures == {"return": 10} and studies.stored(tmp_path).measures == ("return",)
    assert main(["plot", str(tmp_path), "--out", str(tmp_path / "a.svg")]) == 0
    assert "| mine | 2     | 20.0 (10.0 to 30.0) |" in capsys.readouterr().out
