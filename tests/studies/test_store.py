"""Arms are told apart by their settings and data, and a results file is read rightly or refused."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest
from toys import Clock

from rnnrl_lessons import figures, studies
from rnnrl_lessons.studies import Arm, Panel, store

ARM = Arm("arm", "ppo", "CartPole-v1", 8, rates=(0.1,))


def stored(folder, arm=ARM, seeds=1, error=""):
    for seed in range(seeds):
        row = {"role": "report", "seed": seed, "error": error, "return": None if error else seed}
        store.add(arm, folder, row | {"extra": 1} | arm.recipe(0.1))
    return folder / "arm.csv"


def grid(middle):
    cells = np.zeros((40, 40))
    cells[20, 20] = middle
    return cells


@pytest.mark.parametrize(
    "arm_for",
    [
        lambda n: replace(ARM, env=partial(Clock, noise=grid(n))),
        lambda n: replace(ARM, env_kwargs={"grid": grid(n)}),
        lambda n: replace(ARM, env_kwargs={"grid": [[0.125] * 150] * 149 + [[n] * 150]}),
    ],
)
def test_an_arm_is_known_by_its_data(tmp_path, arm_for):
    stored(tmp_path, arm_for(1))
    store.check_same_recipe(arm_for(1), tmp_path)
    with pytest.raises(ValueError, match="not what was asked for now"):
        store.check_same_recipe(arm_for(2), tmp_path)


def test_a_run_of_your_own_enters_the_store(tmp_path):
    for seed, score in ((0, 9), (1, 2), (0, 4)):
        studies.record("arm", tmp_path, seed, {"return": score, "falls": 1}, agent="=mine.py")
    panel = studies.stored(tmp_path)
    assert panel.measures == ("return", "falls") and "3.00 (" in studies.table(panel, tmp_path)
    assert studies.scores(panel.arms["arm"], folder=tmp_path) == [4, 2]
    for name, measures in (("../up", {"return": 1}), ("a", {}), ("a", {"return": 1, "seed": 2})):
        with pytest.raises(ValueError, match="slashes|finite 'return'"):
            studies.record(name, tmp_path, 0, measures)
    with pytest.raises(ValueError, match="not what was asked for now"):
        store.check_same_recipe(ARM, tmp_path)


def test_failed_runs_block_nothing(tmp_path):
    stored(tmp_path, seeds=2, error="Oops")
    store.check_same_recipe(mended := ARM.but("arm", gamma=0.5), tmp_path)
    assert store.read(mended, tmp_path) == []


def test_runs_from_before_a_setting_existed_had_its_default(tmp_path):
    row = {"role": "report", "seed": 0, "error": "", "return": 1} | ARM.recipe(0.1)
    del row["time_scale"]
    store.add(ARM, tmp_path, row)
    store.check_same_recipe(ARM, tmp_path)
    with pytest.raises(ValueError, match="time_scale"):
        store.check_same_recipe(ARM.but("arm", time_scale=99), tmp_path)


@pytest.mark.parametrize(
    "edit", [lambda text: text + text.splitlines(True)[1], lambda text: text.replace(",,", ",NA,")]
)
def test_repeated_rows_and_na_change_nothing(tmp_path, edit):
    file = stored(tmp_path, seeds=3)
    file.write_text(edit(file.read_text()))
    assert studies.scores(ARM, folder=tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ("report,2,,NaN,1,", "line 4, column 'return' has no value"),
        ("report,2,,inf,1,", "line 4, column 'return' holds inf"),
        ("report,1,,2,1,", "line 4, column 'seed' repeats the run of line 3"),
        ("report,2,,2,many,", "line 4, column 'extra' holds 'many'"),
        ("report,2,,2,", "line 4, the last column"),
    ],
)
def test_a_refusal_names_the_line_and_the_column(tmp_path, new, words):
    file = stored(tmp_path, seeds=3)
    file.write_text(file.read_text().replace("report,2,,2,1,", new))
    with pytest.raises(ValueError, match=words):
        store.read(ARM, tmp_path)


@pytest.mark.parametrize("name", ["../up", "a\\b", "", "a\nb"])
def test_an_arms_name_stays_inside_its_folder(name):
    with pytest.raises(ValueError, match="also its file's"):
        replace(ARM, name=name)


def test_labels_stay_text(tmp_path):
    stored(tmp_path)
    table = studies.table(Panel("", ("return",), {"a|b\n*c* d_e": ARM}), tmp_path).splitlines()
    assert len(table) == 3 and table[2].startswith(r"| a\|b \*c\* d_e |")
    labels, history = ["_base", "cost $5_$"], {"step": [1, 2], "return": [0, 1]}
    figure = figures.learning_curves(dict.fromkeys(labels, history), title="$_$")
    figure.savefig(tmp_path / "curves.png")
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == labels


KILLED = """
import os, sys, time
from rnnrl_lessons import studies

def hang():
    print(os.getpid(), flush=True)
    time.sleep(600)

arms = {"a": studies.Arm("a", "ppo", hang, 8)}
studies.run(studies.Study("", {"": studies.Panel("", (), arms)}), sys.argv[1], jobs=2)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_workers_end_with_their_study(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", KILLED, tmp_path], stdout=subprocess.PIPE
    ) as study:
        workers = [psutil.Process(int(study.stdout.readline())) for _ in range(2)]
        study.terminate()
    _, left = psutil.wait_procs(workers, timeout=10)
    alive = [worker for worker in left if worker.status() != psutil.STATUS_ZOMBIE]
    for worker in alive:
        worker.kill()
    assert not alive
