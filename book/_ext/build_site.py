"""Build the website into `book/_build/html`: its pages, its downloads and its search index."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from pagefind.index import IndexConfig, PagefindIndex

from rnnrl_lessons import figures, studies
from rnnrl_lessons.cli import lessons

BOOK = Path(__file__).parents[1]
SOURCE, HTML = BOOK / "_build" / "source", BOOK / "_build" / "html"
PROGRAMS = {  # the title, the chapter that builds it, and another task that it takes
    "ppo": ("Recurrent PPO", "04_recurrent_ppo", "Acrobot-v1"),
    "drqn": ("DRQN with burn-in", "06_drqn", "Acrobot-v1"),
    "sac": ("Recurrent SAC", "08_recurrent_sac", "Pendulum-v1"),
}
VECTORS = "vectors"
PICTURES = "[pictures](../11_pixels.ipynb) of `uint8`, with their channels last"
NOT_PROSE = ".cell, .highlight, math[display=block], details, .headerlink, .viewcode-link"
PROGRAM_PAGE = """# {title}: {name}.py

<a href="../../downloads/{name}.py" download>Download {name}.py</a>. It needs only torch, NumPy and
Gymnasium. [](../{chapter}.ipynb) explains it, and the
[results page](../../results.md#The-three-programs) has its scores.

```sh
python {name}.py
python {name}.py --env {env} --steps 20000 --seed 1
```

The first line repeats the book's run. `--env` takes a Gymnasium id, `module:id` if a file of yours
registers it, or `module:function` if one makes it. The observations are {seen}.
`--steps` counts the steps of all environments together, and `--seed` fixes every random choice.

```{{literalinclude}} {name}.py
:linenos:
```
"""
# `book.js` puts the website's address in place of `SITE/`, unless the build was told it.
FIRST_CELL = """\
# Run this cell first. It installs the book's library from the website,
# and moves into a new folder, `lessons`, with the files that the chapter uses.
%pip install --quiet "rnnrl-lessons[chapters] @ {site}/downloads/{wheel}"

import os

from rnnrl_lessons.cli import main

if not os.path.exists("editing.py"):
    main(["lessons", "lessons"])
    os.chdir("lessons")"""


def gather_sources() -> None:
    """Lay the files out as the site's addresses are: the chapters go below the other pages."""
    unwanted = shutil.ignore_patterns("_build", "tests", "answers", "runs", ".*", "__*", "START*")
    shutil.copytree(BOOK, SOURCE, ignore=unwanted)
    shutil.copytree(BOOK.with_name("notebooks"), SOURCE / "notebooks", ignore=unwanted)
    for name, (title, chapter, env) in PROGRAMS.items():
        page = SOURCE / "notebooks" / "programs" / f"{name}.md"
        seen = VECTORS if name == "sac" else f"{VECTORS}, or {PICTURES}"
        text = PROGRAM_PAGE.format(name=name, title=title, chapter=chapter, env=env, seen=seen)
        page.write_text(text, encoding="utf-8")
    for name, study in studies.STUDIES.items():
        for key, panel in study.panels.items():
            (SOURCE / f"{name}-{key}.png").write_bytes(figures.style.to_png(studies.plot([panel])))


def standing_alone(chapter: bytes, wheel: str) -> str:
    """A page's own download. It fetches the rest of a copy, and its links lead into that."""
    notebook = nbformat.reads(chapter.decode(), as_version=4)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
        cell.source = re.sub(r"\]\((?=[\w/]+\.(ipynb|md|py)\b)", "](lessons/", cell.source)
    source = FIRST_CELL.format(site=os.environ.get("SITE_URL", "SITE").rstrip("/"), wheel=wheel)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(source, id="install"))
    return nbformat.writes(notebook)


def add_downloads() -> None:
    folder = HTML / "downloads"
    build = ["-m", "build", "--wheel", "--no-isolation", "--outdir", folder, BOOK.parent]
    subprocess.run([sys.executable, *build], check=True, stdout=subprocess.DEVNULL)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(folder / "lessons.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in lessons.files():
            archive.writestr(f"lessons/{name.as_posix()}", data)
            if name.suffix == ".ipynb" and (own := HTML / "_sources/notebooks" / name).exists():
                own.write_text(standing_alone(data, wheel.name), encoding="utf-8")
    for name in PROGRAMS:
        shutil.copy(SOURCE / "notebooks" / "programs" / f"{name}.py", folder)


def sections(page: Path) -> Iterator[tuple[str, str, str]]:
    """The anchor, title and prose of each section, glossary term and entry of the reference."""
    article = BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser").article
    for unwanted in article.select(NOT_PROSE):
        unwanted.extract()
    for term in reversed(article.select("dt[id]")):
        title = term.get_text() if term["id"].startswith("term-") else term["id"]
        yield term["id"], title, term.find_next_sibling("dd").extract().get_text()
        term.extract()
    for section in reversed(article.select("section[id]")):  # the inner ones first
        title = section.find(["h1", "h2", "h3", "h4"]).extract().get_text()
        yield section["id"], title, section.extract().get_text()


def index_names() -> None:
    """Where each function, class, setting and flag is defined, for a search by its exact name."""
    places: dict[str, list] = {}
    chapters = sorted(HTML.glob("notebooks/*.html"))
    for page in [*(HTML / f"{name}.html" for name in ("api", "settings", "commands")), *chapters]:
        article = BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser").article
        found = [(each["id"].split(".")[-1], each["id"]) for each in article.select("dt.sig[id]")]
        found.sort(key=lambda pair: pair[1].count("."))  # rl.train before any method of that name
        pattern = r"(?m)^(?:def|class) (\w+)" if page in chapters else r"(?m)^\w+$|--[a-z-]+"
        for code in article.select("pre, td:first-child code, .option"):
            anchor = code.find_parent("section")["id"]
            found += [(name, anchor) for name in re.findall(pattern, code.get_text())]
        for name, anchor in dict.fromkeys(found):
            meta = {"title": name, "page": article.h1.get_text().rstrip("#"), "text": anchor}
            address = f"{page.relative_to(HTML).as_posix()}#{anchor}"
            places.setdefault(name.lower(), []).append({"raw_url": address, "meta": meta})
    (HTML / "names.json").write_text(json.dumps(places), encoding="utf-8")


async def index_for_search() -> None:
    """Each section is a result of its own, so a search opens a page at its answer."""
    async with PagefindIndex(config=IndexConfig(output_path=str(HTML / "pagefind"))) as index:
        for page in sorted([*HTML.glob("*.html"), *HTML.glob("notebooks/**/*.html")]):
            found = [] if page.stem in ("search", "genindex", "py-modindex") else [*sections(page)]
            for anchor, title, text in (each for each in found if each[2].strip()):
                text = " ".join(text.split())
                await index.add_custom_record(
                    url=f"{page.relative_to(HTML).as_posix()}#{anchor}",
                    content=f"{title} " * 3 + f"{found[-1][1]} {text}",  # headings count for more
                    language="en",
                    meta={"title": title, "page": found[-1][1], "text": text[:220]},
                )


if __name__ == "__main__":
    gather_sources()
    jupyter_book = shutil.which("jupyter-book", path=Path(sys.executable).parent)
    options = ["--path-output", BOOK, "--warningiserror", "--keep-going", "--quiet"]
    if status := subprocess.run([jupyter_book, "build", SOURCE, *options]).returncode:
        sys.exit(status)
    add_downloads()
    index_names()
    asyncio.run(index_for_search())
