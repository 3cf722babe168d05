"""Copy the chapters and the reference pages into a folder, for a reader or for a class."""

import json
import os
import re
from collections.abc import Iterator
from operator import methodcaller
from pathlib import Path
from typing import Any

from rnnrl_lessons.support.files import quoted, write_atomically

_NOT_COPIED = ("runs", "answers")  # exercises find their answers in the installed package
_SOLUTION = re.compile(r"\s*<details>\s*<summary>Solution</summary>.*?</details>", re.S)


def lessons(options: dict[str, Any]) -> None:
    """Copy the book's notebooks into a folder. A file that is there already is left alone."""
    folder, copied = Path(options["folder"]).expanduser(), 0
    for name, data in files("no_solutions" not in options, "clear_outputs" not in options):
        target = folder / name
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, methodcaller("write", data))
            copied += 1
        elif not target.is_file() or target.read_bytes() != data:
            print(f"Kept your {target}. For the book's version, rename yours and run this again.")
    start = quoted(folder / "START_HERE.ipynb")
    print(f"Copied {copied} file(s). `jupyter lab {start}` opens the start page.")


def files(solutions: bool = True, outputs: bool = True) -> Iterator[tuple[Path, bytes]]:
    """The name and the contents of each file of a copy."""
    from rnnrl_lessons.exercises import notebooks_folder  # slow to import

    source = notebooks_folder()
    for file in sorted(source.rglob("*")):
        name = file.relative_to(source)
        if file.is_dir() or any(p.startswith((".", "__")) or p in _NOT_COPIED for p in name.parts):
            continue
        data = file.read_bytes().replace(b"](../book/run.md)", b"](START_HERE.ipynb)")
        data = data.replace(b"](../book/", b"](reference/")
        yield name, _chapter(data, solutions, outputs) if file.suffix == ".ipynb" else data
    for file in sorted(source.with_name("book").glob("*.*")):
        if file.suffix == ".md":
            yield Path("reference", file.name), _page(file.read_text(encoding="utf-8")).encode()
        elif file.suffix == ".png":
            yield Path("reference", file.name), file.read_bytes()


def _chapter(data: bytes, solutions: bool, outputs: bool) -> bytes:
    notebook = json.loads(data)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown" and not solutions:
            cell["source"] = _SOLUTION.sub("", "".join(cell["source"])).splitlines(keepends=True)
        if cell["cell_type"] == "code" and not outputs:
            cell.update(outputs=[], execution_count=None)
    return f"{json.dumps(notebook, indent=1, ensure_ascii=False)}\n".encode()


def _page(text: str) -> str:
    """As plain Markdown. JupyterLab would show the website's directives raw."""

    def plain(block: re.Match) -> str:
        if block[1] == "glossary":
            return re.sub(r"(?m)^(\w.*)\n +", r"**\1.** ", block[2])
        names = re.findall(r"auto\w+:: (rnnrl\S+)", block[2])
        return "\n".join(f'- `help("{name}")`' for name in names) or "`rnnrl train --help`"

    text = re.sub(r"```\{(\S+)\}\n(.*?)```", plain, text, flags=re.S)
    text = re.sub(r'<a href="downloads/.*?">(.*?)</a>', r"\1", text)  # only the website has them
    return text.replace("](../notebooks/", "](../")
