"""Make files that were written for JupyterLab and GitHub into pages that need no other host."""

import os
import re
from typing import Any

import nbformat
from docutils import nodes
from latex2mathml.converter import convert
from lesson_view import lesson_view
from sphinx.application import Sphinx

from rnnrl_lessons import studies
from rnnrl_lessons.agents import Agent
from rnnrl_lessons.memories import Memory

COLON = "\ue000"  # stands in for one while Napoleon reads a docstring


def slug(title: str) -> str:
    """JupyterLab's heading anchors, so that one link works in both places."""
    return title.replace(" ", "-")


def prepare_source(app: Sphinx, docname: str, source: list[str]) -> None:
    """In the repository, `book` and `notebooks` are neighbours. Here one holds the other."""
    text = source[0].replace("](../notebooks/", "](notebooks/").replace("](../book/", "](../")
    text = re.sub(r"(\]\((notebooks/)?programs/\w+)\.py\)", r"\1.md)", text)
    text = re.sub(r"\[([^][]+)\]\((editing|long_runs)\.py\)", r"\1", text)
    if str(app.env.doc2path(docname)).endswith(".ipynb"):
        notebook = nbformat.reads(text, as_version=4)
        lesson_view(notebook)
        text = nbformat.writes(notebook)
    elif docname == "studies":  # each plot, and then its table in a fold
        fold = r"<details>\n<summary>The table</summary>\n\3\n</details>\n"
        findings = fold.replace("The table", "Every comparison").replace(r"\3", r"\1")
        text = re.sub(r"<!-- (?!overview)[\w-]+ -->\n(\n(\|.*\n)+)", findings, text)

        def plot(found: re.Match) -> str:
            alt = describe(studies.STUDIES[found[1]].panels[found[2]])
            return f"![{alt}]" + found.expand(rf"(\1-\2.png)\n\n{fold}")

        text = re.sub(r"<!-- (\S+)/(\S+) -->\n(\n(\|.*\n)+)", plot, text)
    source[0] = text


def add_repository(app: Sphinx, config: Any) -> None:
    """GitHub's workflows say which repository they build. Elsewhere it is unknown."""
    options = config.html_theme_options
    options.update(repository_url="", launch_buttons={})
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        options.update(
            repository_url=f"{os.environ.get('GITHUB_SERVER_URL', 'https://github.com')}/{repository}",
            repository_branch=os.environ.get("GITHUB_REF_NAME", "main"),
            use_repository_button=True,
            launch_buttons={
                "binderhub_url": "https://mybinder.org",
                "notebook_interface": "jupyterlab",
            },
        )


def drop_thebe(app: Sphinx, page: str, template: str, context: dict, doctree: Any) -> None:
    """Jupyter Book adds these scripts even when live code is off, and they throw an error."""
    scripts = context["script_files"]
    scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename}{s.attributes}".lower()]


def write_maths(writer: Any, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, with no script to fetch."""
    if isinstance(node, nodes.math_block):
        parts = (convert(part, display="block") for part in node.astext().split(r"\qquad"))
        boxes = "".join(f"<div>{part}</div>" for part in parts)
        writer.body.append(f'<div class="equations">{boxes}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def mark_diffs(app: Sphinx, page: str, template: str, context: dict, doctree: Any) -> None:
    """A diff inside a Python string gets the colours of one that stands alone."""
    if "body" in context:
        for sign, kind in (("-", "gd"), ("+", "gi")):
            context["body"] = context["body"].replace(
                f'\n<span class="s2">{sign} ', f'\n<span class="{kind}">{sign} '
            )


def describe(panel: studies.Panel) -> str:
    """The alt text of a study's plot: its task, and each arm's result."""
    measure = panel.measures[0]
    results = (
        f"{label}: {studies.iqm(studies.scores(arm, measure)).value:.3g}"
        for label, arm in panel.arms.items()
    )
    return f"{panel.title}. The interquartile mean of {measure}, by arm. {'; '.join(results)}."


def agent_signature(app: Sphinx, what: str, name: str, thing: Any, *_: Any) -> tuple | None:
    """Some agents only hand their arguments on, as `*args, **kwargs`."""
    if what == "class" and issubclass(thing, Agent):
        return "(observation_space, action_space, **settings)", None
    return ("()", None) if thing is Memory else None


def hide_colons(app: Sphinx, what: str, name: str, thing: Any, _: Any, lines: list[str]) -> None:
    """Napoleon takes the words before a colon for a type, in an attribute's or a result's text."""
    for i, line in enumerate(lines):
        if lines[i - 1] == "Returns:" or (i == 0 and what in ("attribute", "property", "data")):
            lines[i] = line.replace(":", COLON)


def show_colons(app: Sphinx, what: str, name: str, thing: Any, _: Any, lines: list[str]) -> None:
    """Also keep two attributes on one line together. Sphinx takes the first for a type."""
    lines[:] = [re.sub(r"^(:ivar \w+), ", r"\1/", line).replace(COLON, ":") for line in lines]


def drop_builtins(app: Sphinx, page: str, template: str, context: dict, doctree: Any) -> None:
    """A type alias makes Sphinx list a module whose source it does not have."""
    if page == "_modules/index":
        context["body"] = re.sub(r'<li><a href="builtins.*?</li>', "", context["body"])


def setup(app: Sphinx) -> None:
    app.connect("config-inited", add_repository)
    app.connect("source-read", prepare_source)
    app.connect("html-page-context", drop_thebe, priority=900)
    app.connect("html-page-context", mark_diffs)
    app.connect("html-page-context", drop_builtins)
    app.connect("autodoc-process-signature", agent_signature)
    app.connect("autodoc-process-docstring", hide_colons, priority=400)  # Napoleon has 500
    app.connect("autodoc-process-docstring", show_colons, priority=600)
    app.add_html_math_renderer("mathml", (write_maths, None), (write_maths, None))
