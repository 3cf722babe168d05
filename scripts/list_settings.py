"""Write the settings page, `book/settings.md`, from the settings' own declarations."""

from dataclasses import fields
from pathlib import Path

from rnnrl_lessons.agents import AGENTS

PAGE = Path(__file__).parents[1] / "book" / "settings.md"
TOP = """# Settings

Each is a keyword of `rl.train`, a line of a settings file, and with hyphens a flag of
`rnnrl train`. No default depends on the environment. `rl.tuned`, `rl.recipe` and
`rl.long_memory` return sets of them for you to pass.
"""


def page() -> str:
    takers: dict[str, list[str]] = {}
    for algorithm, cls in AGENTS.items():
        for each in (each for each in fields(cls.settings_class) if each.metadata):
            words = ", ".join(f"`{word!r}`" for word in each.metadata["words"])
            choices = f" {'A number, or' if each.metadata['kind'] is int else 'One of'} {words}."
            meaning = each.metadata["help"] + choices * bool(words)
            row = f"| `{each.name}={each.default!r}` | {meaning} |"
            takers.setdefault(row, []).append(algorithm.upper())
    tables: dict[str, list[str]] = {}
    for row, names in sorted(takers.items(), key=lambda pair: -len(pair[1])):
        title = "All agents" if len(names) == len(AGENTS) else ", ".join(names)
        tables.setdefault(title, ["| Setting and default | Meaning |", "|---|---|"]).append(row)
    return "\n".join([TOP, *(f"## {k}\n\n" + "\n".join(v) + "\n" for k, v in tables.items())])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
