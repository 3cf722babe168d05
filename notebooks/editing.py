"""Try a change on one of the programs, and leave its file as it is.

A *diff* lists the lines to take out, after `- `, and the lines to put in, after `+ `. A line after
two spaces stays, and only shows the place. An empty line parts one place from the next. A place is
found whatever its indentation and its comments, and there must be only one like it.
"""

import linecache
import re
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

_NUMBERS = count(1)


def edit(program: str | Path, *diffs: str, **names: Any) -> ModuleType:
    """A changed copy of a program, as if it had been imported. It prints no progress.

    Args:
        names: New values for its constants, such as `GAMMA=0.8`, and anything else that the diffs
            use. A constant is rewritten in the text, which the copy keeps as `source`.
    """
    source = Path(program).read_text(encoding="utf-8")
    for diff in diffs:
        source = patched(source, diff)
    for name, value in names.items():
        if not re.search(rf"\b{name}\b", source):
            raise ValueError(f"{program} has no {name}. Check its spelling.")
        source = re.sub(rf"(?m)^{name} = \S+", f"{name} = {value!r}".replace("\\", r"\\"), source)

    file = f"{Path(program).stem}, edit {next(_NUMBERS)}"
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # for tracebacks
    module = ModuleType(Path(program).stem)
    vars(module).update(names, source=source, print=lambda *words, **options: None)
    exec(compile(source, file, "exec"), vars(module))
    return module


def patched(source: str, diff: str) -> str:
    """The text of a program, with a diff applied."""
    if not isinstance(diff, str):
        raise TypeError(f"A diff is a string of lines that begin with - or +, got {diff!r}.")
    lines = source.splitlines()
    for place in re.split(r"\n\s*\n", diff.strip("\n").rstrip()):
        changes = [(line[0], line[2:]) for line in place.splitlines()]
        old = [text for sign, text in changes if sign != "+"]
        if not old or not all(re.match(r"[-+ ]( |$)", line) for line in place.splitlines()):
            raise ValueError(
                "Begin each line at the left edge, with '- ', '+ ' or two spaces, and give at "
                f"least one line of the program to show the place. Got:\n{place}"
            )
        codes, wanted = [*map(_code, lines)], [*map(_code, old)]
        found = [i for i in range(len(lines)) if codes[i : i + len(old)] == wanted]
        if len(found) != 1:
            remedy = "Add a line beside them." if found else "Copy them from it, whole."
            listed = "\n".join(old)
            raise ValueError(f"The program has {len(found)} places like this. {remedy}\n{listed}")
        at = found[0]
        margin = " " * (_indentation(lines[at]) - _indentation(old[0]))
        for sign, text in changes:
            if sign == "-":
                del lines[at]
                continue
            if sign == "+":
                lines.insert(at, (margin + text).rstrip())
            at += 1
    return "\n".join(lines) + "\n"


def _code(line: str) -> str:
    return line.strip().split("  #")[0].strip()


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
