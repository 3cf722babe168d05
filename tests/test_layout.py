"""The library can be seen at once: few loose modules, and imports that point one way."""

import ast
import graphlib
from pathlib import Path

import rnnrl_lessons

PACKAGE = Path(rnnrl_lessons.__file__).parent
LAYERS = [  # from the bottom up
    "support",
    "sequences unrolling",
    "envs",
    "buffers memories heads inputs encoders images",
    "agents",
    "runs",
    "training collecting evaluation imitation recipes",
    "checks figures exercises",
    "studies",
    "cli",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
FILES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
    if file.relative_to(PACKAGE).parts[0].removesuffix(".py") not in ("__init__", "__main__")
}


def imported_by(file):
    """The library's modules that a file imports, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{each.name}" for each in node.names):
                found.add(name if name.removeprefix("rnnrl_lessons.") in FILES else node.module)
    return {name.removeprefix("rnnrl_lessons.") for name in found if name.startswith("rnnrl_")}


GRAPH = {name: imported_by(file) for name, file in FILES.items()}


def test_there_are_at_most_twelve_loose_modules():
    assert len(list(PACKAGE.glob("[a-z]*.py"))) <= 12


def test_no_import_points_upward_or_in_a_circle():
    for name, imports in GRAPH.items():
        for other in imports:
            assert HEIGHT[other.split(".")[0]] <= HEIGHT[name.split(".")[0]], (name, other)
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_the_files_for_copying_import_nothing_of_ours():
    copied = [
        name for name in GRAPH if name.startswith(("sequences", "unrolling", "memories.scan"))
    ]
    assert not any(GRAPH[name] for name in copied)
