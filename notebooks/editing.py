"""Try a change on one of the programs, and leave its file as it is.

A *diff* lists the lines to take out, after `- `, and the lines to put in, after `+ `. A line after
two spaces stays, and only shows the place. An empty line parts one place from the next. A place is
found whatever its indentation and its comments, and there must be only one like it.
"""

import ast
import difflib
import dis
import html
import keyword
import linecache
import os
import re
import sys
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_NUMBERS = count(1)
_TINTS = {"+": "rgba(46, 160, 67, 0.22)", "-": "rgba(248, 81, 73, 0.2)", " ": "transparent"}
_TOKENS = re.compile(  # each group is named as Pygments' class for it, which themes colour
    rf'(?P<s>""".*?"""|"[^"]*")|(?P<c1>#.*)|\b(?P<k>{"|".join(keyword.kwlist)})\b|(?P<n>\w+|.)'
)


def edit(program: str | Path, *diffs: str, **names: Any) -> ModuleType:
    """A changed copy of a program, as if it had been imported.

    In a notebook, its latest line of progress shows until the cell ends. Elsewhere it shows none.

    Args:
        names: New values for its constants, such as `GAMMA=0.8`, and anything else that the diffs
            use. A constant is rewritten in the text, which the copy keeps as `source`.
    """
    source = original = Path(program).read_text(encoding="utf-8")
    for diff in diffs:
        source = patched(source, diff)
    for name, value in names.items():
        line = f"{name} = {value!r}".replace("\\", r"\\")
        source, found = re.subn(rf"(?m)^{name} = .*?(?=  #|$)", line, source)
        if not found and name not in _undefined(source):
            raise ValueError(
                f"{program} has no {name} to set: it is not one of its constants, nor a name that "
                "a diff leaves undefined. Check its spelling, and its capitals."
            )

    file = f"{Path(program).stem}, edit {next(_NUMBERS)}"
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # for tracebacks
    module = ModuleType(Path(program).stem)
    vars(module).update(source=source, original=original, print=_Printer())
    vars(module).update(names)
    exec(compile(source, file, "exec"), vars(module))
    return module


def show_code(program: ModuleType, *names: str, since: ModuleType | None = None) -> None:
    """Display whole functions of an edited program, with their new lines marked.

    Args:
        names: Of functions, classes or methods, such as `"update"` or `"Collector.step"`.
        since: The program to compare with, also from `edit`. By default, the unchanged file.
    """
    from IPython.display import display

    before = since.source if since else program.original
    lines: list[str] = []
    for name in names:
        if not (new := _definition(program.source, name)):
            raise ValueError(f"The program defines no {name}.")
        lines += [" ", *_marked(_definition(before, name), new)]
    rows = "\n".join(map(_as_html, lines[1:]))
    page = f'<div class="highlight marked"><pre style="overflow-x: auto">{rows}</pre></div>'
    display({"text/html": page, "text/plain": "\n".join(lines[1:])}, raw=True)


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


class _Printer:
    """An edited program's `print`. A cell may train many times, so all share a line of progress."""

    line: Any = None

    def __call__(self, *words: Any, **options: Any) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if not re.match(r"step \d+: ", str(words[0]) if words else ""):
            print(*words, **options)
        elif shell and hasattr(shell, "kernel") and "TQDM_DELAY" not in os.environ:
            from IPython.display import display  # the tests set that variable to have no progress

            text = {"text/plain": f"Training, {words[0]}"}
            if _Printer.line:
                _Printer.line.update(text, raw=True)
            else:
                _Printer.line = display(text, raw=True, display_id=True)
                shell.events.register("post_run_cell", _Printer.erase)

    @staticmethod
    def erase(result: Any) -> None:
        if _Printer.line:
            _Printer.line.update({"text/plain": ""}, raw=True)
        _Printer.line = None


def _undefined(source: str) -> set[str]:
    """The global names that a program reads, and never sets."""
    read, written = set(), set()
    blocks = [top := compile(source, "the program, edit 0", "exec")]
    for block in blocks:
        blocks += [each for each in block.co_consts if isinstance(each, CodeType)]
        for step in dis.get_instructions(block):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.add(step.argval)
            elif step.opname == "STORE_NAME" and block is top:
                written.add(step.argval)
    return read - written


def _definition(source: str, name: str) -> list[str]:
    """The lines of a function, class or method. Empty, if there is no such thing."""
    node: Any = ast.parse(source)
    for part in name.split("."):
        node = next((each for each in node.body if getattr(each, "name", "") == part), None)
        if node is None:
            return []
    first = min(each.lineno for each in [node, *node.decorator_list])
    return [line[node.col_offset :] for line in source.splitlines()[first - 1 : node.end_lineno]]


def _marked(old: list[str], new: list[str]) -> list[str]:
    """The new lines, each after its sign. An old line shows only if nothing took its place."""
    lines = []
    matcher = difflib.SequenceMatcher(None, [*map(_code, old)], [*map(_code, new)], False)
    for change, i, j, k, m in matcher.get_opcodes():
        sign = {"equal": " ", "delete": "-"}.get(change, "+")
        lines += [f"{sign} {line}" for line in (old[i:j] if sign == "-" else new[k:m])]
    return lines


def _as_html(line: str) -> str:
    def coloured(token: re.Match) -> str:
        text = html.escape(token[0])
        return text if token.lastgroup == "n" else f'<span class="{token.lastgroup}">{text}</span>'

    style = f"display: inline-block; min-width: 100%; background-color: {_TINTS[line[0]]}"
    return f'<span style="{style}; white-space: pre">{_TOKENS.sub(coloured, line)}</span>'


def _code(line: str) -> str:
    return line.strip().split("  #")[0].strip()


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
