"""Put generated tables into the book's pages."""

import re
from pathlib import Path


def with_tables(page: Path, tables: dict[str, str]) -> str:
    """The page's text, with each table in place of the one under its `<!-- name -->` line."""
    text = page.read_text(encoding="utf-8")
    for name, table in tables.items():
        text, found = re.subn(rf"(<!-- {name} -->\n)(\n(\|.*\n)+)?", rf"\1\n{table}\n", text)
        if not found:
            raise ValueError(f"{page} has no line <!-- {name} -->. Add it where the table belongs.")
    return text


def table(header: str, rows: list[list[str]]) -> str:
    lines = [header.split("|"), ["---"] * (header.count("|") + 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
