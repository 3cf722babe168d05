"""A study's results: a folder with one CSV file for each arm, and one row for each run."""

import csv
import io
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from rnnrl_lessons.agents import agent_class
from rnnrl_lessons.studies.arms import LONGEST_CELL, Arm, Row
from rnnrl_lessons.support.files import as_text, lock, read_text, write_atomically
from rnnrl_lessons.support.settings import whole_number

FORMAT = 1
BOOK = Path(__file__).parent / "results"
_RESERVED = ("format", "agent", "learning_rate")
_POINT = re.compile(r"return at (\d+)")
_WORDS = {"true": True, "false": False} | dict.fromkeys(["", "na", "#n/a", "nan", "<na>"])


def read(arm: Arm | str, folder: str | Path = BOOK, role: str | None = "report") -> list[Row]:
    """An arm's stored runs, failed ones too. An empty cell is `None`.

    Args:
        arm: Or its name.
        folder: By default, the results that come with the book.
        role: `"report"`, `"tune"`, or `None` for both.
    """
    file = _file(arm, folder)
    if not file.exists():
        return []
    rows: dict[tuple, tuple[int, Row]] = {}
    for line, row in _parse(file):
        if isinstance(row.get("format"), int) and row["format"] > FORMAT:
            raise ValueError(f"{file} is from a newer release: upgrade rnnrl-lessons.")
        if fault := _fault(row):
            raise _damaged(file, line, fault)
        run = (row["seed"],) if row["role"] == "report" else key(row)
        if (earlier := rows.setdefault(run, (line, row)))[1] != row:
            raise _damaged(file, line, f"column 'seed' repeats the run of line {earlier[0]}")
    return [row for _, row in rows.values() if role in (None, row["role"])]


def _fault(row: Row) -> str | None:
    """What would make the run drop out of the results, or count wrongly."""

    def is_number(value: Any) -> bool:
        return type(value) in (int, float) and math.isfinite(value)

    sound = {
        "format": type(row.get("format")) is int,
        "role": row.get("role") in ("report", "tune"),
        "seed": type(row.get("seed")) is int,
        "error": "error" in row and (row["error"] is None or isinstance(row["error"], str)),
        "return": bool(row.get("error")) or is_number(row.get("return")),
        "learning_rate": is_number(row.get("learning_rate", 0)),
    }
    if name := next((name for name, holds in sound.items() if not holds), None):
        return f"column {name!r} " + (
            "has no value" if row.get(name) is None else f"holds {row[name]!r}"
        )
    numbers = [*measures(row), *filter(_POINT.fullmatch, row)]
    texts = (name for name in numbers if isinstance(row[name], str))
    return next((f"column {name!r} holds {row[name]!r}, not a number" for name in texts), None)


def measures(row: Row) -> list[str]:
    """They are written between the error and the recipe."""
    names = [name for name in row if not _POINT.fullmatch(name)]
    return names[names.index("error") + 1 : names.index("agent")] if "agent" in row else []


def curve(row: Row) -> dict[int, float]:
    """The return at each step for which `record` was given one."""
    points = ((_POINT.fullmatch(name), value) for name, value in row.items() if value is not None)
    return dict(sorted((int(match[1]), value) for match, value in points if match))


def _damaged(file: Path, line: int, fault: str) -> ValueError:
    return ValueError(
        f"{file} is damaged, or is not a study's results: on line {line}, {fault}. Mend it, or "
        "delete that line to do its run again."
    )


def prepare(folder: str | Path) -> None:
    """Make the folder, and find out before any training whether it can be written to."""
    with _writing(folder):
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=Path(folder).expanduser()).close()


def add(arm: Arm, folder: str | Path, row: Row) -> None:
    """Store a run at once, in place of any earlier try at it. Several processes may do so."""
    file, row = _file(arm, folder), {"format": FORMAT, **row}
    with _writing(file), lock(file.parent):
        rows = {key(each): each for each in read(arm, folder, None)}
        if row["role"] == "report":  # a failed try may have had another rate
            rows = {at: each for at, each in rows.items() if each["seed"] != row["seed"]}
        rows[key(row)] = row
        _write(file, [rows[at] for at in sorted(rows)])


def record(
    name: str,
    folder: str | Path,
    seed: int,
    measures: dict[str, float],
    agent: str = "",
    curve: dict[int, float] | None = None,
) -> None:
    """Store a run that you made yourself, with any program. `stored` then shows it with the rest.

    Args:
        name: Of the arm: the runs that differ only in their seed. A seed's earlier run is replaced.
        measures: Its numbers, by name. One must be `"return"`.
        agent: What was run, in your words.
        curve: The return at some steps of its training, for `rnnrl plot`.
    """
    numbers = {key: float(value) for key, value in measures.items()}
    row = {"role": "report", "arm": name, "seed": whole_number("seed", seed, 0), "error": ""}
    if not math.isfinite(numbers.get("return", math.nan)) or numbers.keys() & {*row, *_RESERVED}:
        raise ValueError(
            f"measures must hold a finite 'return', and none of {[*row, *_RESERVED]}. "
            f"Got {measures}."
        )
    points = {f"return at {int(step)}": float(value) for step, value in (curve or {}).items()}
    prepare(folder)
    arm = Arm(name, "ppo", "", 1)  # it checks the name
    add(arm, folder, row | numbers | {"agent": agent} | points)


def _write(file: Path, rows: list[Row]) -> None:
    text = io.StringIO()
    names = list(dict.fromkeys(n for row in sorted(rows, key=len, reverse=True) for n in row))
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({k: as_text(_short(v)) for k, v in row.items()} for row in rows)
    write_atomically(file, lambda opened: opened.write(text.getvalue().encode()))


def _short(cell: Any) -> Any:
    """Without an object's address, which changes, and at a length that a spreadsheet takes."""
    return re.sub(" at 0x[0-9a-fA-F]+", "", cell)[:LONGEST_CELL] if isinstance(cell, str) else cell


def key(row: Row) -> tuple[int, float]:
    """What tells one run of an arm from another."""
    return row["seed"], row.get("learning_rate", 0)


def check_same_recipe(arm: Arm, folder: str | Path) -> None:
    """Refuse to add to runs that were made in another way. If those only failed, drop them."""
    file, rows = _file(arm, folder), read(arm, folder, None)
    for row in rows:
        if not row["error"] and (name := _changed(arm, row)):
            raise ValueError(
                f"{file} holds runs with {name}={row.get(name)}, which is not what was asked for "
                "now. Choose another folder with --out."
            )
    if any(_changed(arm, row) for row in rows):
        with _writing(file), lock(file.parent):
            _write(file, [row for row in read(arm, folder, None) if not _changed(arm, row)])


def _changed(arm: Arm, row: Row) -> str | None:
    """A column in which `row` is not of this arm. A setting that is new is no change."""
    if "learning_rate" not in row:  # it came through `record`
        return "agent"
    wanted = arm.recipe(row["learning_rate"])
    defaults = {f.name: f.default for f in fields(agent_class(arm.algorithm).settings_class)}
    for name, value in wanted.items():
        stored = row.get(name)
        if stored is None:  # the run is older than this column, and so had the default
            stored = defaults.get(name, value)
        if not _same(_short(stored), _short(value)):
            return name
    return None if row["learning_rate"] in arm.grid else "learning_rate"


def _same(stored: Any, wanted: Any) -> bool:
    """A spreadsheet keeps only 15 digits."""
    numbers = isinstance(wanted, float) and isinstance(stored, int | float)
    return math.isclose(stored, wanted) if numbers else stored == wanted


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"Cannot write {path}: {error.strerror}. Results need a folder that can be written "
            "to, with free space, and no file of theirs open in a spreadsheet. What was stored "
            "is unharmed."
        ) from error


def _file(arm: Arm | str, folder: str | Path) -> Path:
    return Path(folder).expanduser() / f"{arm if isinstance(arm, str) else arm.name}.csv"


def _parse(file: Path) -> Iterator[tuple[int, Row]]:
    """Each row with its line, also as a spreadsheet saves them: semicolons, decimal commas."""
    text = read_text(file)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    header = next((line for line in text.splitlines() if line.strip(",;\t ")), None)
    if header is None:
        return
    lines = csv.reader([])
    try:
        delimiter = csv.Sniffer().sniff(header, delimiters=",;\t").delimiter
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        filled = (cells for cells in lines if any(cell.strip() for cell in cells))
        names = [name.strip() for name in next(filled)]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise csv.Error(f"column {twice[0]!r} stands twice")
        for cells in filled:
            if len(cells) != len(names):
                raise csv.Error(f"the last column is number {len(cells)}, and not {len(names)}")
            yield lines.line_num, {n: _value(cell, delimiter) for n, cell in zip(names, cells)}
    except csv.Error as error:
        fault = str(error) if lines.line_num else "column 1 is not followed by a comma"
        raise _damaged(file, lines.line_num or 1, fault) from error


def _value(cell: str, delimiter: str) -> Any:
    if cell.startswith("'") and as_text(cell[1:]) == cell:
        return cell[1:]
    if (word := cell.strip().lower()) in _WORDS:
        return _WORDS[word]
    for kind in (int, float):
        try:
            return kind(cell if delimiter == "," else cell.replace(",", "."))
        except ValueError:
            continue
    return cell
