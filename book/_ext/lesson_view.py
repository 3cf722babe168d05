"""A chapter as a page shows it: the lesson, without what serves only its tests and exercises."""

import ast
import re
from html import escape

import nbformat
from nbformat import NotebookNode

_PLUMBING = re.compile(
    r"(?m)^(from rnnrl_lessons.exercises import .*|exercises = for_chapter.*|@exercises\..*)\n?"
)
_INSTRUCTION = re.compile(r"Run the imports at the top, and replace each `\.\.\.`.*")
_ON_THE_SITE = (
    "Try each before you open its hint. In [the notebook](../run.md), they check your answer."
)


def lesson_view(notebook: NotebookNode) -> None:
    notebook.metadata.pop("widgets", None)
    notebook.cells = [c for c in notebook.cells if not re.match(r"exercises\.\w+\.check", c.source)]
    claims = _claims(notebook)
    for cell in notebook.cells:
        cell.source = re.sub(
            r"@exercises.*prediction=(-?\d[\d.]*)\)", r"# It gives about \1.", cell.source
        )
        cell.source = _PLUMBING.sub("", cell.source).strip()
        if cell.cell_type == "markdown":
            text = _INSTRUCTION.sub(_ON_THE_SITE, cell.source)
            cell.source = re.sub(r"exercises\.\w+\.check\((.*)\)", r"\1", text)
            continue
        folded = _folded(cell.source)
        cell.source = _with_asserts(cell.source).replace('"measured: ', '"')
        cell.source = cell.source.replace('"measured:", ', "")
        shown = [] if "exercise" in cell.metadata.get("tags", []) else cell.outputs
        cell.outputs = [part for output in shown for part in _outputs(output, claims)]
        cell.metadata["mystnb"] = {
            "code_prompt_show": f"Show the {folded}",
            "code_prompt_hide": f"Hide the {folded}",
        }
        for output in cell.outputs:
            if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                cell.metadata["mystnb"]["image"] = {"alt": alt}


def _folded(source: str) -> str:
    """What a folded cell holds, for its label."""
    if "import " in source:
        return "imports"
    return "drawing code" if "show" in source else "check"


def _claim_calls(source: str) -> list[ast.Call]:
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return [call for call in calls if getattr(call.func, "id", "") == "claim"]


def _claims(notebook: NotebookNode) -> str:
    """A pattern for the words of every claim. The fields of an f-string may hold anything."""
    sources = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    patterns = []
    for call in (call for source in sources for call in _claim_calls(source)):
        parts = getattr(call.args[0], "values", call.args[:1])
        words = (re.escape(p.value) if isinstance(p, ast.Constant) else ".*" for p in parts)
        patterns.append("".join(words))
    return "|".join(patterns)


def _with_asserts(source: str) -> str:
    """A claim becomes an `assert`, such as `score > 250 >= control`. Its words stand below."""
    for node in _claim_calls(original := source):
        parts = {"holds": node.args[1]} | {each.arg: each.value for each in node.keywords}
        text = {name: ast.get_source_segment(original, part) for name, part in parts.items()}
        holds = text["holds"]
        for bar, sign in (("above", ">"), ("below", "<")):
            if bar in text:
                holds = f"{holds} {sign} {text[bar]} {sign}= {text['control']}"
        holds = f"({holds})" if "\n" in holds else holds
        source = source.replace(ast.get_source_segment(original, node), f"assert {holds}")
    return source


def _outputs(output: NotebookNode, claims: str) -> list[NotebookNode]:
    """Printed claims become a list with ticks."""
    output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    if output.output_type != "stream":
        return [output]
    parts = []
    pieces = re.split(rf"(?m)^({claims}): True\n", re.sub(r"(?m)^measured: ", "", output.text))
    for index, text in enumerate(pieces):
        if index % 2:
            data = {"text/html": f'<p class="holds">{escape(text)}</p>'}
            parts.append(nbformat.v4.new_output("display_data", data))
        elif text:
            parts.append(nbformat.v4.new_output("stream", text=text))
    return parts
