"""The `rnnrl` command: flags in, calls to the library, and every error as one line."""

import io
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rnnrl_lessons.cli import flags

__all__ = ["main"]

_OURS = (ValueError, TypeError, OSError, FloatingPointError, MemoryError)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0, or 1 for an error, 2 for wrong flags, 130 for Ctrl-C."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    verbose = "--traceback" in arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack the letters of a path
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            if not verbose:
                warnings.showwarning = _show_warning
            options = flags.parse([each for each in arguments if each != "--traceback"])
            options.pop("command")(options)
    except flags.UsageError as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt as error:
        _say(" ".join(["interrupted.", *getattr(error, "__notes__", [])]))
        return 130
    except Exception as error:
        if verbose:
            raise
        _say(f"error: {_explain(error)}")
        return 1
    return 0


def _explain(error: Exception) -> str:
    """The library's messages stand alone. One from the reader's code needs its kind and place."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if _is_the_readers(Path(frame.filename))]
    if not theirs and isinstance(error, _OURS):
        return str(error)
    place = f" in {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
    return f"{type(error).__name__}{place}: {error} (--traceback shows more)"


def _is_the_readers(file: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    known = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
    return file.is_absolute() and not installed and not any(map(file.is_relative_to, known))


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    text = re.sub(r"\x1b\[[\d;]*m", "", str(message))
    # A vector environment repeats a worker's traceback, which the error's own line sums up.
    if not text.startswith(("ERROR: ", "WARN: Calling `close`")):
        _say(f"warning: {text.removeprefix('WARN: ')}")


def _say(text: str) -> None:
    print("rnnrl:", " ".join(text.split()), file=sys.stderr)
