"""Run notebooks in place, and keep only the outputs that are worth committing."""

import argparse
import base64
import os
import sys
import time
from itertools import pairwise
from pathlib import Path

import nbformat
from jupyter_client import KernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

BOOK = Path(__file__).parents[1] / "book"
WIDGET = "application/vnd.jupyter.widget-view+json"
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}


def execute(notebook: nbformat.NotebookNode, folder: Path) -> None:
    """Run every cell with this interpreter, whatever kernels are installed."""
    os.environ["TQDM_DELAY"] = "1e9"  # no progress bars
    manager = KernelManager(kernel_name="python3")
    manager.kernel_spec.argv[0] = sys.executable
    client = NotebookClient(notebook, manager, timeout=600, coalesce_streams=True)
    client.execute(cwd=str(folder), cleanup_kc=True)


def printed(notebook: nbformat.NotebookNode) -> list[str]:
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [line for output in outputs for line in output.get("text", "").splitlines()]


def missed_claims(notebook: nbformat.NotebookNode) -> list[str]:
    """Committed, a miss would become the output that nbval expects."""
    pairs = pairwise(printed(notebook))
    return [f"{a}\n{b}" for a, b in pairs if b.startswith("Missed. The bar is")]


def clean(notebook: nbformat.NotebookNode) -> None:
    """Drop timestamps and widgets. An explorer keeps its picture."""
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_bare_widget(output)]
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET, None)


def _is_bare_widget(output: nbformat.NotebookNode) -> bool:
    data = output.get("data", {})
    return WIDGET in data and "image/png" not in data


def front_figures(notebook: nbformat.NotebookNode) -> dict[Path, bytes]:
    """The front page's pictures are those of the cells tagged with their file's name."""
    return {
        BOOK / tag: base64.b64decode(output.data["image/png"])
        for cell in notebook.cells
        for tag in cell.metadata.get("tags", [])
        for output in cell.get("outputs", [])
        if tag.endswith(".png") and "image/png" in output.get("data", {})
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    for path in parser.parse_args().notebooks:
        notebook = nbformat.read(path, as_version=4)
        began, before = time.monotonic(), os.times()
        try:
            execute(notebook, path.parent)
        except CellExecutionError as error:
            sys.exit(f"{error}\n{path} failed, and was left as it was.")
        if missed := missed_claims(notebook):
            sys.exit("\n".join([*missed, f"{path} missed a claim, and was left as it was."]))
        clean(notebook)
        nbformat.write(notebook, path)
        for file, picture in front_figures(notebook).items():
            file.write_bytes(picture)
        cpu = sum(os.times()[2:4]) - sum(before[2:4])  # of the kernel, which has now exited
        print(f"{path}: {time.monotonic() - began:.0f} s, {cpu:.0f} CPU s")


if __name__ == "__main__":
    main()
