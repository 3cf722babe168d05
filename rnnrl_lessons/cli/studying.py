"""The commands that run many seeds. Their imports are slow, so they wait until they are needed."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rnnrl_lessons.cli.commands import Options, UsageError, gathered, named_env
from rnnrl_lessons.support.files import claim_folder, full_path, quoted, write_atomically
from rnnrl_lessons.support.settings import suggest

if TYPE_CHECKING:
    from rnnrl_lessons.studies import Study

# A file that was written for `train` may hold these, which mean nothing to a comparison.
_OF_ONE_RUN = ("out", "seed", "eval_env", "eval_every", "eval_episodes", "tensorboard", "progress")


def study(options: Options) -> None:
    """Run one of the book's studies, or continue it. With no name, list them, or show --out."""
    from rnnrl_lessons.studies import STUDIES, stored, table

    name, scale = options["name"], options["scale"]
    if name is None and "out" in options:
        print(table(stored(options["out"]), options["out"]))
        return
    if name is None:
        for name, each in STUDIES.items():
            print(f"{name:12}{len(each.arms):3} arms  {each.question}")
        return
    if name not in STUDIES:
        raise ValueError(f"There is no study {name!r}. {suggest(name, STUDIES)}")
    if type(scale) not in (int, float) or not 0 < scale < math.inf:
        raise ValueError(f"--scale must be a number above 0, such as 0.1. Got {scale!r}.")
    out = options.get("out", "studies" if scale == 1 else f"studies-{scale}")
    _run_and_report(STUDIES[name].scaled(scale), name, out, options)


def compare(options: Options) -> None:
    """Find out whether a task needs memory: train PPO with none, a stack and an LSTM."""
    from rnnrl_lessons import studies

    workers = {
        key: options.pop(key) for key in options.keys() & {"out", "seeds", "jobs", "scheduler"}
    }
    settings = gathered(options)
    if str(settings.pop("algorithm", "ppo")).lower() != "ppo":
        raise ValueError("compare trains ppo. Give it a file of ppo's settings.")
    if "env" not in settings:
        raise UsageError("the following arguments are required: --env. See `rnnrl compare --help`.")
    for name in _OF_ONE_RUN:
        settings.pop(name, None)
    env, env_kwargs = settings.pop("env"), settings.pop("env_kwargs")
    chosen = studies.comparison(
        named_env(env), settings.pop("steps", 50_000), env_kwargs, **settings
    )
    out = workers.get("out") or claim_folder("compare")  # the task's code may have changed since
    _run_and_report(chosen, "compare", out, workers, studies.verdict)


def _run_and_report(
    chosen: "Study", name: str, out: str, options: Options, verdict: Callable | None = None
) -> None:
    from rnnrl_lessons import studies
    from rnnrl_lessons.studies import store

    warnings.filterwarnings("ignore", r"\d+ run\(s\) failed")  # they are listed below
    shown, out = out, str(full_path(out))
    again = f"The same command, with --out {quoted(shown)},"
    where = {key: options.get(key) for key in ("jobs", "scheduler")}
    before = [store.read(arm, out) for arm in chosen.arms]
    try:
        studies.run(chosen, out, options["seeds"], **where)
    except KeyboardInterrupt as error:
        error.add_note(f"The finished runs are stored. {again} continues.")
        raise
    print(chosen.question, "Interquartile means, with 95% intervals.", sep="\n")
    for panel in chosen.panels.values():
        print(f"\n{panel.title}\n{studies.table(panel, out)}")
        for line in studies.findings(panel, out):
            print(line)
    if verdict:
        print(f"\n{verdict(chosen, out)}")
    plot = Path(out, f"{name}.png")
    if not plot.exists() or before != [store.read(arm, out) for arm in chosen.arms]:
        figure = studies.plot(list(chosen.panels.values()), out)
        write_atomically(plot, lambda file: figure.savefig(file, format="png", dpi=150))
    print(f"\nThe plot is {Path(shown, plot.name)}.")
    if failed := studies.failures(chosen, out):
        print(*(f"Failed: {line}" for line in failed), sep="\n")
        raise ChildProcessError(f"{len(failed)} run(s) failed. {again} tries them again.")
