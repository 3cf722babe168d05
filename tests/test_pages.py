"""The figures on the book's pages are those of the stored runs."""

import importlib
import inspect
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
import torch

from rnnrl_lessons.studies import store

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmark_named(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(
    ("script", "page"),
    [
        *((script, "results.md") for script in ("learning", "program_runs", "long_memory")),
        *((script, "results.md") for script in ("distilling", "one_recipe")),
        ("speed", "speed.md"),
        ("book_studies", "studies.md"),
    ],
)
def test_the_tables_are_up_to_date(benchmark_named, script, page):
    text = (ROOT / "book" / page).read_text(encoding="utf-8")
    assert benchmark_named(script).page_with_tables() == text


def test_every_seed_of_every_arm_is_stored_with_todays_settings(benchmark_named):
    script = benchmark_named("learning")
    for arm, seeds in script.ARMS:
        assert [row["seed"] for row in store.read(arm, script.FOLDER)] == list(seeds), arm.name
        if isinstance(
            arm.env, str
        ):  # a function is stored by its module's name, which was __main__
            store.check_same_recipe(arm, script.FOLDER)


def test_every_long_memory_run_is_stored_with_todays_settings(benchmark_named):
    script = benchmark_named("long_memory")
    for arm, seeds in script.ARMS.values():
        store.check_same_recipe(arm, script.FOLDER)
        assert [row["seed"] for row in store.read(arm, script.FOLDER)] == list(range(seeds))


def test_the_growing_maze_follows_the_agents_success(benchmark_named):
    maze = benchmark_named("growing_maze").GrowingMaze(length=13)

    def length_after(correct):
        cue = maze.reset(seed=0)[0][0]
        for _ in range(maze.length):
            maze.step(maze.RIGHT)
        _, reward, terminated, _, _ = maze.step(maze.UP if (cue > 0) == correct else maze.DOWN)
        assert terminated and (reward > 0) == correct
        return maze.length

    turns = [True, True, True, True, False, False]
    assert [length_after(correct) for correct in turns] == [10, 12, 13, 13, 9, 8]


def test_the_ppo_studies_make_the_chapters_changes_and_are_all_stored(benchmark_named, tmp_path):
    script = benchmark_named("ppo_studies")
    chapters = (nbformat.read(path, as_version=4) for path in script.NOTEBOOKS.glob("0[45]*.ipynb"))
    shown = "\n".join(cell.source + "\n" for chapter in chapters for cell in chapter.cells)
    changes = [script.NO_STANDARDISING, script.NO_BYPASS, script.TORCH_WEIGHTS, script.CHOOSING]
    changes += map(inspect.getsource, (script.stored, script.zeroed, script.refreshed))
    assert all(change in shown for change in changes)

    studies = script.studies()
    for name, (_, steps, seeds, arms) in studies.items():
        for arm in arms:
            assert [row["steps"] for row in store.read(arm, script.FOLDER / name)] == [
                steps
            ] * seeds

    script.run(tmp_path, {name: (2, 512, 1, arms) for name, (*_, arms) in studies.items()})
    toys = [store.read(arm, tmp_path / name) for name in studies for arm in studies[name][-1]]
    assert all(0 < row["return"] < 1 for (row,) in toys)


def test_the_memory_studies_are_all_stored_and_run(benchmark_named, tmp_path):
    script = benchmark_named("memory_studies")
    for study, arms in script.STUDIES.items():
        for name, arm in arms.items():
            rows = store.read(name, script.FOLDER / study)
            assert [row["steps"] for row in rows] == [arm.steps] * arm.seeds, name

    toys = {"deaf": script.corridor(3, deaf=True, sequence_length=2)}
    toys["no mark"] = script.hybrid(script.First, "mark")
    script.run(tmp_path, {"toys": {k: replace(x, steps=2048, seeds=1) for k, x in toys.items()}})
    assert all(0 < store.read(name, tmp_path / "toys")[0]["return"] < 1 for name in toys)


def test_the_deaf_lstm_writes_no_cue(benchmark_named):
    def hears(memory):
        cues = torch.tensor([[[1.0, 0], [-1, 0]]])
        _, state = memory(cues, torch.zeros(2, memory.state_size), torch.ones(1, 2).bool())
        return not torch.equal(*state)

    script = benchmark_named("memory_studies")
    assert hears(script.make_memory("lstm", 2, 8)) and not hears(script.deaf_lstm(63, 2, 8))


def test_chapter_14_plots_the_stored_popgym_runs(benchmark_named):
    script = benchmark_named("one_recipe")
    assert script.SUMMARY.read_text(encoding="utf-8") == script.summary()


def test_the_sick_logs_are_of_the_faults_that_chapter_9_shows(benchmark_named, tmp_path):
    script = benchmark_named("sick_logs")
    chapter = nbformat.read(script.NOTEBOOKS / "09_debugging.ipynb", as_version=4)
    shown = "\n".join(cell.source + "\n" for cell in chapter.cells)
    diffs = [diff for changes, _ in script.ARMS.values() for diff in changes]
    assert all(x in shown for x in [*diffs, script.LOGGING, inspect.getsource(script.read_gauges)])

    script.run(tmp_path, seeds=range(1), steps=1024, points=2)
    for arm in script.ARMS:
        stored = store.read(arm, script.FOLDER)
        assert [(row["seed"], row["steps"]) for row in stored] == [
            (seed, script.STEPS) for seed in script.SEEDS
        ]
        for row in [*stored, *store.read(arm, tmp_path)]:
            assert (row["ratio error 1"] > 1e-4) == (arm == "from zeros"), arm
