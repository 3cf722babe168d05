"""Run chapters on other seeds, and show how far each claim is from its bar.

A margin is the distance of the mean from the bar, in standard deviations between the turns. Aim
for three or more, for a claim and for its control. No notebook is changed.
"""

import argparse
import ast
import json
import math
import os
import re
import statistics
import symtable
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import nbformat
from refresh import execute, printed

# It runs before the chapter. Every claim is reported, none stops the run, and nothing is drawn.
PRELUDE = """
import json, torch, rnnrl_lessons as rl, rnnrl_lessons.exercises

def reseed(shift, manual_seed=torch.manual_seed):
    def shifted(learn, usual):
        return lambda algorithm, env, steps=usual, seed=0, **settings: learn(
            algorithm, env, steps, seed + shift, **settings
        )

    def report(statement, holds, **more):
        numbers = {{name: float(value) for name, value in {{"holds": holds, **more}}.items()}}
        print("CLAIM", json.dumps({{"statement": statement, **numbers}}))

    rl.train, rl.imitate = shifted(rl.train, 100_000), shifted(rl.imitate, 50_000)
    torch.manual_seed = lambda seed: manual_seed(seed + shift)
    rl.exercises.claim, rl.figures.show = report, lambda *figure, **alt: None

reseed({shift})
"""


def globals_of(source: str) -> tuple[set[str], set[str]]:
    """The global names that some code binds, and those that it reads, in its functions too."""
    top = symtable.symtable(source, "cell", "exec")
    bound = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    read: set[str] = set()
    tables = [top]
    for table in tables:
        read |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        tables += table.get_children()
    return bound, read


def needed(cells: list, only: str) -> list:
    """The cells with a claim and the text `only`, and the earlier cells whose names they use."""
    kept: list = []
    wanted: set[str] = set()
    cells = [cell for cell in cells if cell.cell_type == "code"]
    claimers = {"claim"} | {
        node.name
        for cell in cells
        for node in ast.parse(cell.source).body
        if isinstance(node, ast.FunctionDef) and "claim(" in ast.unparse(node)
    }
    for cell in reversed(cells):
        bound, read = globals_of(cell.source)
        if (read & claimers and only in cell.source) or bound & wanted:
            kept.insert(0, cell)
            wanted |= read - bound
    return kept


def labs(cells: list) -> list:
    """Cells that run the lab's solution, and then its starter, which must be judged wrong."""
    runs = []
    for cell, folds in pairwise(cells):
        if "@exercises.lab.check" in cell.source and cell.cell_type == "code":
            solution = re.search(r"```python\n(.*?)```", folds.source, re.S)[1]
            starter = cell.source.replace("prediction=...", "prediction=0")
            for code, status in ((solution, "right"), (starter, "wrong")):
                result = "exercises.lab.verdict"
                check = f"claim('The lab is judged {status}', {result}.status == '{status}')"
                runs.append(nbformat.v4.new_code_cell(f"{code}\n{check}"))
    return runs


def claims_of(path: Path, turn: int, only: str) -> list[dict]:
    """What each claim measured, with `1000 * turn` added to every seed."""
    notebook = nbformat.read(path, as_version=4)
    prelude = nbformat.v4.new_code_cell(PRELUDE.format(shift=1000 * turn))
    notebook.cells = [prelude, *needed(notebook.cells + labs(notebook.cells), only)]
    execute(notebook, path.parent)
    return [json.loads(line[6:]) for line in printed(notebook) if line.startswith("CLAIM ")]


def leads(found: dict) -> dict[str, float]:
    """How far a claim's number and its control each lie on their own side of the bar."""
    side, bar = (1, found["above"]) if "above" in found else (-1, found["below"])
    sides = {"holds": side, "control": -side}
    return {name: sign * (found[name] - bar) for name, sign in sides.items() if name in found}


def held(found: dict) -> bool:
    if "above" not in found and "below" not in found:
        return bool(found["holds"])
    lead = leads(found)
    return lead["holds"] > 0 and lead.get("control", 0) >= 0


def margin(distances: list[float]) -> float:
    mean, spread = statistics.fmean(distances), statistics.stdev(distances)
    return mean / spread if spread else math.copysign(math.inf, mean)


def summary(turns: list[dict]) -> str:
    """One claim over all turns: its count, and each side's spread and margin."""
    first, bar = turns[0], turns[0].get("above", turns[0].get("below"))
    lines = [f"{sum(map(held, turns)):2} of {len(turns)}  {first['statement']}"]
    for name in leads(first) if bar is not None and len(turns) > 1 else ():
        values = [each[name] for each in turns]
        lines.append(
            f"{'number' if name == 'holds' else name:>16}: {statistics.fmean(values):.4g} ± "
            f"{statistics.stdev(values):.2g} ({min(values):.4g} to {max(values):.4g}), "
            f"bar {bar:.4g}, margin {margin([leads(each)[name] for each in turns]):.1f}"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--turns", nargs="+", type=int, default=range(1, 11), help="default: 1-10")
    parser.add_argument("--only", default="", help="run only the claims whose cell has this text")
    parser.add_argument("--verbose", action="store_true", help="show every turn's numbers too")
    options, misses = parser.parse_args(), 0
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    for path in options.notebooks:
        claims = defaultdict(list)
        for turn in options.turns:
            found = claims_of(path, turn, options.only)
            print(f"{path.stem}, turn {turn}: {sum(map(held, found))} of {len(found)} hold")
            for place, each in enumerate(found):
                claims[place].append(each)
                misses += not held(each)
                if options.verbose or not held(each):
                    print(f"  {'held' if held(each) else 'MISSED'}: {each}")
            sys.stdout.flush()
        print(*map(summary, claims.values()), sep="\n", flush=True)
    sys.exit(f"{misses} claim(s) missed." if misses else None)


if __name__ == "__main__":
    main()
