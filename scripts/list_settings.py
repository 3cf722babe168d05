"""Write the settings page, `book/settings.md`, from the settings' own declarations."""

from dataclasses import fields
from pathlib import Path

from rnnrl_lessons.agents import AGENTS
from rnnrl_lessons.recipes import RECIPES

PAGE = Path(__file__).parents[1] / "book" / "settings.md"
TOP = """# Settings

Each is a keyword of `rl.train`, a line of a settings file, and with hyphens a flag of
`rnnrl train`. No default depends on the environment. `rl.tuned`, `rl.long_memory` and the
[recipes](#Recipes) give sets of them for you to pass.
"""
ON_RECIPES = """## Recipes

A recipe is a set of settings for a kind of task. `rl.recipe(kind, algorithm)` returns it as a dict,
and `--recipe KIND` starts from it. Its algorithm is `"ppo"` unless you name another, so give it the
one that you train. A dash in a table leaves the default.

```python
rl.train("ppo", env, **rl.recipe())  # the kind is "memory"
rl.train("sac", env, **rl.recipe("control", "sac", gamma=0.99))  # with one change
```
"""
KINDS = {
    "memory": "For facts, streams and counting. "
    "[Chapter 14](../notebooks/14_which_memory.ipynb) says where it serves, and where it does not.",
    "pixels": "For games that are seen as pictures, as in "
    "[chapter 11](../notebooks/11_pixels.ipynb).",
    "control": "For robots with continuous actions, as in "
    "[chapter 12](../notebooks/12_locomotion.ipynb).",
}


def recipe_table(kind: str) -> str:
    recipes = RECIPES[kind]
    rows = [["Setting", *map(str.upper, recipes)], ["---"] * (len(recipes) + 1)]
    for name in dict.fromkeys(name for settings in recipes.values() for name in settings):
        values = (f"`{each[name]!r}`" if name in each else "–" for each in recipes.values())
        rows.append([f"`{name}`", *values])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"### The {kind} recipe\n\n{KINDS[kind]}\n\n{table}"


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
        title = "Settings of " + ("all agents" if len(names) == len(AGENTS) else ", ".join(names))
        tables.setdefault(title, ["| Setting and default | Meaning |", "|---|---|"]).append(row)
    sections = [f"## {title}\n\n" + "\n".join(rows) + "\n" for title, rows in tables.items()]
    return "\n".join([TOP, *sections, ON_RECIPES, *map(recipe_table, RECIPES)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
