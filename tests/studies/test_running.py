import csv
import os
import socket
from dataclasses import replace
from functools import partial

import gymnasium as gym
import pytest
from toys import Clock

import rnnrl_lessons as rl
from rnnrl_lessons import studies
from rnnrl_lessons.studies import Arm, Panel, Study, running, store
from rnnrl_lessons.studies.arms import run_once

SMALL = {"n_envs": 2, "hidden_size": 4, "rollout_length": 8, "epochs": 1, "minibatches": 1}
POLE = Arm("pole", "ppo", "rnnrl/CartPoleNoVel-v1", 96, SMALL, episodes=3, rates=(0.001, 0.1))


def study_of(*arms):
    return Study("Why?", {"only": Panel("Title", ("return",), {arm.name: arm for arm in arms})})


def outcomes(folder, arm=POLE):
    rows = store.read(arm, folder, None)
    return [{k: v for k, v in row.items() if k != "cpu_seconds"} for row in rows]


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    studies.run(study_of(POLE), folder, seeds=4, jobs=1)
    return folder


@pytest.fixture
def calls(monkeypatch):
    """The (seed, rate) of each run that is begun."""
    made = []

    def noted(arm, seed, rate):
        made.append((seed, rate))
        return run_once(arm, seed, rate)

    monkeypatch.setattr(running, "run_once", noted)
    return made


def test_a_row_is_what_train_and_evaluate_give(serial):
    row = store.read(POLE, serial)[2]
    settings = SMALL | {"learning_rate": row["learning_rate"]}
    run = rl.train("ppo", POLE.env, 96, seed=2, **settings)
    assert row["return"] == pytest.approx(rl.evaluate(run.agent, POLE.env, 3, 2).mean(), 1e-4)
    lengths = run.history["length"]  # on CartPole, also the returns
    assert row["training_return"] == pytest.approx(sum(n * n for n in lengths) / sum(lengths), 1e-4)
    assert (row["format"], row["seed"], row["hidden_size"], row["error"]) == (1, 2, 4, None)
    assert row["torch"].startswith("2.")


def test_tuning_uses_another_seed_and_picks_the_best_rate(tmp_path, monkeypatch):
    def fake(arm, seed, rate):
        found = {"error": "", "return": 5, "training_return": rate}
        return {"arm": arm.name, "seed": seed, **found, **arm.recipe(rate)}

    monkeypatch.setattr(running, "run_once", fake)
    studies.run(study_of(POLE), tmp_path, seeds=2, jobs=1)
    found = [(row["role"], *store.key(row)) for row in store.read(POLE, tmp_path, None)]
    assert found == [
        ("report", 0, 0.1),
        ("report", 1, 0.1),
        ("tune", 100, 0.001),
        ("tune", 100, 0.1),
    ]


def test_a_tables_column_has_one_number_of_decimals(tmp_path):
    arms = {"high": replace(POLE, name="high"), "low": replace(POLE, name="low")}
    for arm, value in zip(arms.values(), (0.987, 0.0123)):
        row = {"role": "report", "seed": 0, "error": "", "return": value, "learning_rate": 0.1}
        store.add(arm, tmp_path, row)
    assert studies.table(Panel("Title", ("return",), arms), tmp_path).splitlines()[2:] == [
        "| high | 1     | 0.1  | 0.99         |",
        "| low  | 1     | 0.1  | 0.01         |",
    ]


@pytest.mark.parametrize(
    ("column", "cell"),
    [("role", "Report!"), ("return", ""), ("return", "#DIV/0!"), ("training_return", "n/a")],
)
def test_a_spoilt_cell_is_an_error_and_not_a_lost_run(tmp_path, serial, column, cell):
    names, first, *rest = csv.reader((serial / "pole.csv").read_text().splitlines())
    first[names.index(column)] = cell
    with (tmp_path / "pole.csv").open("w", newline="") as file:
        csv.writer(file).writerows([names, first, *rest])
    with pytest.raises(ValueError, match=r"pole\.csv (is damaged|has 'n/a')"):
        studies.scores(POLE, "training_return", tmp_path)


def test_an_interrupted_study_continues_where_it_stopped(tmp_path, serial, calls):
    def stop_at_seed_2(run):
        if run.plan.seed == 2:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        studies.run(study_of(replace(POLE, measures=(stop_at_seed_2,))), tmp_path, 4, jobs=1)
    calls.clear()
    studies.run(study_of(POLE), tmp_path, seeds=4, jobs=1)
    assert [seed for seed, _ in calls] == [2, 3]
    assert outcomes(tmp_path) == outcomes(serial)


def test_a_failed_run_is_kept_reported_and_tried_again(tmp_path, calls):
    def fails_on_seed_1(run):
        return {"x": 1 / (run.plan.seed - 1)}

    study = study_of(replace(POLE, rates=(0.1,), measures=(fails_on_seed_1,)))
    with pytest.warns(UserWarning, match="1 run.*failed.*ZeroDivisionError"):
        studies.run(study, tmp_path, seeds=3, jobs=1)
    (line,) = studies.failures(study, tmp_path)
    assert "pole, seed 1" in line and "ZeroDivisionError" in line
    assert "3 (1 failed)" in studies.table(study.panels["only"], tmp_path)
    (ax,) = studies.plot([study.panels["only"]], tmp_path).axes
    assert ax.get_yticklabels()[0].get_text() == "pole (1 failed)"
    assert len(ax.collections[0].get_offsets()) == 2

    calls.clear()
    studies.run(study_of(replace(POLE, rates=(0.1,))), tmp_path, seeds=1, jobs=1)
    assert calls == [(1, 0.1)] and not studies.failures(study, tmp_path)


@pytest.mark.parametrize(
    ("arm", "words"),
    [
        (replace(POLE, steps=200), "steps=96"),
        (POLE.but("pole", gamma=0.5), "gamma=0.99"),
        (replace(POLE, rates=(0.5,)), "learning_rate"),
        (replace(POLE, env_kwargs={"sutton_barto_reward": True}), "env_kwargs"),
    ],
)
def test_runs_of_another_recipe_are_not_mixed_in(serial, arm, words):
    before = (serial / "pole.csv").read_bytes()
    with pytest.raises(ValueError, match=f"{words}.*another folder"):
        studies.run(study_of(arm), serial, seeds=5, jobs=1)
    assert (serial / "pole.csv").read_bytes() == before


def test_a_retry_with_another_rate_takes_the_failed_runs_place(tmp_path):
    for rate, error in ((0.001, "Oops"), (0.1, "")):
        row = {"role": "report", "seed": 0, "learning_rate": rate, "error": error, "return": 9}
        store.add(POLE, tmp_path, row)
    assert list(map(store.key, store.read(POLE, tmp_path))) == [(0, 0.1)]


def test_a_recipe_tells_partials_apart_and_ignores_order_and_the_16th_digit(tmp_path):
    def maze(clip=0.1 * 12, **keywords):
        return replace(POLE, env=partial(gym.make, "rnnrl/TMaze-v0", **keywords)).but(
            "pole", clip_range=clip
        )

    row = {"role": "report", "seed": 0, "error": "", "return": 9}
    store.add(POLE, tmp_path, row | maze(1.2, a=1, b=2).recipe(0.1))
    store.check_same_recipe(maze(b=2, a=1), tmp_path)
    with pytest.raises(ValueError, match="holds runs with env="):
        store.check_same_recipe(maze(a=1, b=3), tmp_path)


def test_mistakes_in_a_study_are_named_before_any_run(tmp_path, calls):
    with pytest.raises(ValueError, match="set by rates="):
        POLE.but("fast", learning_rate=1)
    twins = Study("Why?", {"a": Panel("A", (), {"x": POLE, "y": replace(POLE, steps=9)})})
    with pytest.raises(ValueError, match="named 'pole'"):
        studies.run(twins, tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write.*need a folder"):
        studies.run(study_of(POLE), tmp_path / "file", jobs=1)
    with pytest.raises(FileNotFoundError, match="no folder"):
        studies.scores(POLE, "return", tmp_path / "nowhere")
    assert not calls


def test_processes_give_the_same_results_also_for_an_id_registered_here(
    tmp_path, serial, monkeypatch
):
    monkeypatch.setitem(gym.registry, "Here-v0", replace(gym.spec(POLE.env), id="Here-v0"))
    studies.run(study_of(replace(POLE, env="Here-v0")), tmp_path, seeds=4, jobs=2)
    assert [row | {"env": POLE.env} for row in outcomes(tmp_path)] == outcomes(serial)


def test_a_worker_that_dies_is_explained(tmp_path):
    dying = replace(POLE, measures=(lambda run: os._exit(1),))
    with pytest.raises(ChildProcessError, match="worker process died"):
        studies.run(study_of(dying), tmp_path, seeds=1, jobs=2)


def test_a_dask_cluster_gives_the_same_results_without_our_disk(tmp_path, serial, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (theirs := tmp_path / "theirs").mkdir()
    monkeypatch.chdir(tmp_path)
    where = replace(POLE, measures=(lambda run: {"pid": float(os.getpid() == ours)},))
    ours = os.getpid()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 3}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        with distributed.Client(cluster) as client:
            client.run(os.chdir, theirs)  # there, the relative path leads nowhere
        studies.run(study_of(where), "out", seeds=4, scheduler=cluster.scheduler_address)
    rows = outcomes("out")
    assert [row.pop("pid") for row in rows] == [0] * 6
    assert rows == outcomes(serial) and not list(theirs.iterdir())


def test_a_missing_scheduler_is_named_before_any_file_is_made(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(running, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            studies.run(study_of(POLE), tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


def test_no_memory_is_scored_by_its_better_way_of_playing(monkeypatch):
    class Alternate(Clock):  # pays for changing the action, which blind greedy play never does
        def step(self, action):
            paid, self.last = float(action != getattr(self, "last", action)), action
            return self.observe(), paid, *super().step(action)[2:]

        def observe(self):
            return 0 * super().observe()

    arm = Arm("a", "ppo", Alternate, 16, SMALL, {"lengths": (20,)}, episodes=2)
    assert run_once(arm.but("a", memory="none"), 0, 0)["return"] > 5
    assert (
        run_once(arm.but("a", memory="stack", frames=1, previous_action=False), 0, 0)["return"] == 0
    )


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")]
)
def test_results_saved_by_a_spreadsheet_still_open(tmp_path, serial, calls, encoding, delimiter):
    def cell(text):
        text = text.upper() if text in ("True", "False") else text
        number = text.replace(".", "", 1).isdigit()
        return text.replace(".", ",") if number and delimiter == ";" else text

    rows = csv.reader((serial / "pole.csv").read_text().splitlines())
    with (tmp_path / "pole.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([*([*map(cell, r)] for r in rows), []])
    studies.run(study_of(POLE), tmp_path, seeds=4, jobs=1)
    assert not calls and outcomes(tmp_path) == outcomes(serial)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "a,b\n1,2\n", "not a study's results"),
        (lambda text: text.replace("\n1,", "\n2,"), "newer release"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_left_alone(tmp_path, serial, spoil, words):
    (file := tmp_path / "pole.csv").write_text(text := spoil((serial / "pole.csv").read_text()))
    with pytest.raises(ValueError, match=f"pole.csv.*{words}"):
        studies.run(study_of(POLE), tmp_path, seeds=5, jobs=1)
    assert file.read_text() == text


def test_text_stays_text_in_the_file(tmp_path):
    row = {"role": "report", "seed": 0, "learning_rate": 0.1, "error": '=HYPERLINK("x")', "y": -1.5}
    store.add(POLE, tmp_path, row)
    (cells,) = csv.DictReader((tmp_path / "pole.csv").read_text().splitlines())
    assert (cells["error"], cells["y"]) == ('\'=HYPERLINK("x")', "-1.5")
    assert store.read(POLE, tmp_path) == [{"format": 1, **row}]
