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
    in_functions: dict[str, str] = {}  # any later cell may print these
    for cell in notebook.cells:
        cell.source = re.sub(
            r"@exercises.*prediction=(-?\d[\d.]*)\)", r"# It gives about \1.", cell.source
        )
        cell.source = _PLUMBING.sub("", cell.source).strip()
        if cell.cell_type == "markdown":
            text = _INSTRUCTION.sub(_ON_THE_SITE, cell.source)
            cell.source = re.sub(r"exercises\.\w+\.check\((.*)\)", r"\1", text)
            continue
        folded = _folded(cell)
        for node in ast.parse(cell.source).body:
            if isinstance(node, ast.FunctionDef):
                in_functions |= _sentences(ast.unparse(node))
        sentences = in_functions | _sentences(cell.source)
        if {"hide-input", "hide-output"} <= {*(tags := cell.metadata.get("tags", []))}:
            tags[:] = [tag for tag in tags if not tag.startswith("hide-")]
            tags += ["remove-input", "hide-output"]  # one fold, which holds only the answer
        cell.source = _with_asserts(cell.source).replace('"measured: ', '"')
        cell.source = cell.source.replace('"measured:", ', "")
        shown = [] if "exercise" in cell.metadata.get("tags", []) else cell.outputs
        cell.outputs = [part for output in shown for part in _outputs(output, claims, sentences)]
        cell.metadata["mystnb"] = {
            "code_prompt_show": f"Show the {folded}",
            "code_prompt_hide": f"Hide the {folded}",
        }
        for output in cell.outputs:
            if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                cell.metadata["mystnb"]["image"] = {"alt": alt}


def _folded(cell: NotebookNode) -> str:
    """What a folded cell holds, for its label. If its output is folded, that is an answer."""
    tags = cell.metadata.get("tags", [])
    if "hide-output" in tags:
        return "answer"
    if any(tag.endswith(".py") for tag in tags):
        return "program's code"
    if re.search(r"(?m)^(import|from) ", cell.source):
        return "imports"
    if "show_code(" in cell.source:
        return "code that made this listing"
    if any(kind.startswith("image/") for out in cell.outputs for kind in out.get("data", {})):
        return "drawing code"
    return "check" if "claim(" in cell.source else "code"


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


def _sentences(source: str) -> dict[str, str]:
    """For each claim that holds its numbers, a pattern for its sentence, and what it must meet."""
    sentences = {}
    for call in _claim_calls(source):
        words, given = getattr(call.args[0], "value", ""), {k.arg: k.value for k in call.keywords}
        for side in given.keys() & {"above", "below"} if "{" in words else ():
            pattern = ".*".join(map(re.escape, re.split(r"\{.*?\}", words)))
            sentences[pattern] = (
                f"The tests pass if the result is {side} {ast.unparse(given[side])}, and "
                f"the control's result is not {side} it."
            )
    return sentences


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


def _outputs(output: NotebookNode, claims: str, sentences: dict[str, str]) -> list[NotebookNode]:
    """Printed claims get ticks, and measurements become prose. A claim's bar is folded away."""
    output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    if output.output_type != "stream":
        return [output]
    parts = []
    for line in output.text.splitlines(keepends=True):
        words = line.removeprefix("measured: ").strip()
        bar = next((bar for pattern, bar in sentences.items() if re.fullmatch(pattern, words)), "")
        if bar:
            page = f'<details class="claim"><summary class="holds">{escape(words)}</summary>'
            parts.append(_html(f"{page}{escape(bar)}</details>"))
        elif re.fullmatch(rf"({claims}): True", words):
            parts.append(_html(f'<p class="holds">{escape(words.removesuffix(": True"))}</p>'))
        elif line.startswith("measured: ") and re.fullmatch(r"[A-Z].*\.", words):
            parts.append(_html(f'<p class="measured">{escape(words)}</p>'))
        elif parts and parts[-1].output_type == "stream":
            parts[-1].text += line.removeprefix("measured: ")
        else:
            parts.append(nbformat.v4.new_output("stream", text=line.removeprefix("measured: ")))
    return parts


def _html(page: str) -> NotebookNode:
    return nbformat.v4.new_output("display_data", {"text/html": page})
