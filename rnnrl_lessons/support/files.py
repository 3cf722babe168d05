"""Reading and writing the user's files, whatever they hold."""

import glob
import itertools
import os
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)  # seconds
_ABANDONED = 60  # seconds without a write, after which a partial file's writer is taken to be dead


def full_path(path: str | Path) -> Path:
    """A path that stays right if an environment changes the current folder."""
    if any(letter < " " for letter in str(path)):
        raise ValueError(
            f"The path {str(path)!r} holds a control character. Between double quotes a backslash "
            "begins an escape, such as \\n: write forward slashes, or double the backslashes."
        )
    return Path(path).expanduser().absolute()


def read_text(path: str | Path) -> str:
    """A text file, as an editor, a shell or a spreadsheet saved it."""
    from bs4 import UnicodeDammit  # slow to import

    data = Path(path).expanduser().read_bytes()
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """However this is interrupted, and whoever else writes, `path` is some one whole file.

    A link at `path` is replaced, and never written through.
    """
    for old in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(FileNotFoundError):  # its writer has just finished
            if time.time() - old.lstat().st_mtime > _ABANDONED:
                old.unlink()
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        for pause in _PAUSES:
            try:
                partial.replace(path)
                return
            except PermissionError:  # Windows, while another process reads the old file
                time.sleep(pause)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def lock(folder: Path, timeout: float = -1) -> FileLock:
    """The lock of a folder. Taking it empties the lock's file, which must not be a link."""
    file = folder / ".lock"
    if file.is_symlink() or (file.exists() and file.stat().st_nlink > 1):
        file.unlink()
    return FileLock(file, timeout)


def unused_name(path: Path) -> Path:
    """`path` with the lowest number in its name that no file has: `best-1.pt`, `best-2.pt`..."""
    names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def as_text(cell: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def claim_folder(stem: str) -> str:
    """Make `runs/STEM-1`, or the next that is free. Of two that try at once, only one can."""
    if Path("runs").exists() and not Path("runs").is_dir():
        raise FileExistsError("There is a file named runs here. Name a folder with --out.")
    for number in itertools.count(1):
        with suppress(FileExistsError):
            Path(name := f"runs/{stem}-{number}").mkdir(parents=True)
            break
    return name


def quoted(path: str | Path) -> str:
    """A path as it must be typed in a shell."""
    if os.name == "nt":
        return f'"{path}"' if " " in str(path) else str(path)
    return shlex.quote(str(Path(path).expanduser()))
