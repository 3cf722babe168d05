"""A folder that an earlier release filled opens whole, from Python and by the command."""

import csv
import shutil
from pathlib import Path

import pytest

from rnnrl_lessons import studies
from rnnrl_lessons.cli import main
from rnnrl_lessons.studies import store

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("stud*"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_measure_of_every_run_is_read_as_it_was_written(folder):
    panel = studies.stored(folder)
    assert panel.arms.keys() == {file.stem for file in folder.glob("*.csv")}
    for name, arm in panel.arms.items():
        rows = list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines()))
        assert len(store.read(arm, folder, None)) == len(rows)
        for measure in panel.measures:
            written = [float(r[measure]) for r in rows if r["role"] == "report" and r.get(measure)]
            assert studies.scores(arm, measure, folder) == written


def test_the_command_shows_an_old_folder_and_leaves_it_alone(tmp_path, capsys):
    (release_2,) = (folder for folder in FOLDERS if folder.name == "studies-release-2")
    folder = shutil.copytree(release_2, tmp_path / "old")
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert main(["study", "--out", str(folder)]) == 0
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before
    printed = capsys.readouterr().out
    assert all(f"| {file.stem} " in printed for file in folder.glob("*.csv"))
