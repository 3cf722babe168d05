"""What each command does. Each takes the options that were given, by name."""

import importlib
import inspect
import os
import sys
from contextlib import closing, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rnnrl_lessons import evaluation, imitation, runs, training
from rnnrl_lessons.agents import AGENTS, agent_class
from rnnrl_lessons.checks import diagnosis
from rnnrl_lessons.cli.config import read_config
from rnnrl_lessons.envs.making import EnvSource, make_env
from rnnrl_lessons.recipes import long_memory, recipe, tuned
from rnnrl_lessons.runs import exporting
from rnnrl_lessons.runs.tasks import Tasks
from rnnrl_lessons.support.files import claim_folder, full_path
from rnnrl_lessons.support.settings import suggest

Options = dict[str, Any]


class UsageError(Exception):
    """The command line cannot be understood."""


def train(options: Options) -> None:
    """Train an agent into a new folder, or continue a run."""
    options = {name: value for name, value in options.items() if value is not None}
    resuming = "resume" in options
    options = _resume_options(options) if resuming else _arguments(options, training.train)
    claimed = not resuming and "out" not in options
    if claimed:
        options["out"] = claim_folder(options["algorithm"])
    out = options["path" if resuming else "out"]
    folder = full_path(out)
    try:
        run = training.resume(**options) if resuming else training.train(**options)
    finally:
        if claimed:
            with suppress(OSError):  # it goes only if the run never began
                folder.rmdir()
                folder.parent.rmdir()
    recent = run.history["return"][-100:]
    score = f"Mean return of the last {len(recent)} episodes: {np.mean(recent or 0):.4g}."
    print(f"{out}: {run.step} steps. {score if recent else 'No episode ended.'}")
    if (best := folder / runs.BEST).exists():
        # Its own score was the best of many noisy tries, so it is played on episodes that are new.
        plan = run.plan
        tasks = Tasks.of_run(plan, options.get("env"), {}, options.get("eval_env"), out)
        run.agent = runs.load(best, device=plan.device)
        mean = evaluation.score_of_run(run, *tasks.tested, plan.eval_episodes, plan.seed)
        print(f"{runs.BEST} returns {mean:.4g} over {plan.eval_episodes} new episodes.")


def imitate(options: Options) -> None:
    """Teach an agent to act like a teacher, or like logged episodes, into a new folder."""
    options = _arguments({k: v for k, v in options.items() if v is not None}, imitation.imitate)
    if "teacher" in options:
        given = str(options["teacher"])
        named = given if full_path(given).exists() else named_env(given)
        options["teacher"] = named if callable(named) else runs.load(given)
    if "episodes" in options:
        named = named_env(str(options["episodes"]))
        options["episodes"] = named() if callable(named) else _minari_dataset(str(named))
    run = imitation.imitate(**options)
    played = [
        f"It returns {x:.4g} over {run.plan.eval_episodes} episodes."
        for x in run.evaluations["return"]
    ]
    loss = f"Last loss: {run.diagnostics['value'][-1]:.4g}."
    print(f"{options['out']}: {run.step} steps.", loss, *played)


def _minari_dataset(name: str) -> Any:
    try:
        import minari
    except ImportError as error:
        raise ValueError(f"The dataset {name} needs `pip install 'minari[hdf5]'`.") from error
    return minari.load_dataset(name)


def gathered(flags: Options) -> Options:
    """The flags, over what the file says, over a recipe."""
    file = read_config(flags.pop("config")) if "config" in flags else {}
    env_kwargs = {**file.get("env_kwargs", {}), **flags.get("env_kwargs", {})}
    options = {**file, **flags, "env_kwargs": env_kwargs}
    if (kind := options.pop("recipe", False)) in list(AGENTS):  # `--recipe ppo` names no kind
        kind, options = True, options | {"algorithm": flags.get("algorithm", kind)}
    if (is_tuned := options.pop("tuned", False)) not in (True, False):
        raise ValueError(f"tuned must be true or false, got {is_tuned!r}.")
    given = {"tuned": is_tuned, "recipe": kind is not False}
    given["long_memory"] = "long_memory" in options
    if len(chosen := [name for name, on in given.items() if on]) > 1:
        raise ValueError(f"{' and '.join(chosen)} are each a set of settings. Choose one.")
    algorithm = str(options.get("algorithm", "ppo")).lower()
    if not chosen:
        return options
    if is_tuned:
        return tuned(algorithm, options.get("env", "")) | options
    if given["recipe"]:
        return recipe("memory" if kind is True else kind, algorithm) | options
    if algorithm != "ppo":
        raise ValueError("long_memory holds settings for ppo. With the others, set time_scale.")
    return long_memory(options.pop("long_memory"), options.get("memory", "lstm")) | options


def _arguments(flags: Options, function: Any) -> Options:
    """The arguments of `train` or `imitate`."""
    options = gathered(flags)
    takers = {
        name: [each.name for each in fields(cls.settings_class)] for name, cls in AGENTS.items()
    }
    plan = inspect.signature(function).parameters.keys() - {"callback", "settings"}
    known = plan.union(*takers.values())
    if (name := min(options.keys() - known, default=None)) is not None:
        raise ValueError(f"There is no setting {name!r}. {suggest(name, known)}")
    if not {"algorithm", "env"} <= options.keys():
        raise ValueError(
            "Name an algorithm and an environment, as in `rnnrl train ppo --env rnnrl/TMaze-v0`."
        )
    algorithm = agent_class(options["algorithm"].lower()).name
    if (name := min(options.keys() - plan - set(takers[algorithm]), default=None)) is not None:
        others = ", ".join(other for other, names in takers.items() if name in names)
        raise ValueError(f"{name} is a setting of {others}, but not of {algorithm}.")
    return _with_envs(options) | {"algorithm": algorithm}


def _resume_options(flags: Options) -> Options:
    path = flags.pop("resume")
    allowed = {"steps", "env", "env_kwargs", "eval_env", "device", "progress"}
    if (name := min(flags.keys() - allowed, default=None)) is not None:
        raise ValueError(
            f"A resumed run keeps the settings that it began with, so leave out {name}. To change "
            "them, start a new run with --init."
        )
    return _with_envs(flags) | {"path": path}


def _with_envs(options: Options) -> Options:
    return options | {key: named_env(options[key]) for key in options.keys() & {"env", "eval_env"}}


def evaluate(options: Options) -> None:
    """Play episodes with a run's agent, and print the returns' mean and range."""
    run = runs.read(options["run"], None, options["device"], {}, to_train=False)
    plan, given, gif = run.plan, _with_envs(options).get("env"), full_path(options.get("gif", ""))
    if given is None:
        plan = plan.eval_plan or plan
    env, env_kwargs = plan.task(given, options.get("env_kwargs"), options["run"])
    greedy, limit = "sample" not in options, {k: options[k] for k in options.keys() & {"max_steps"}}
    returns = evaluation.evaluate(
        run.agent, env, options["episodes"], options["seed"], greedy, env_kwargs=env_kwargs, **limit
    )
    print(
        f"Mean return {returns.mean():.4g} over {len(returns)} {'greedy' if greedy else 'sampled'} "
        f"episodes (std {returns.std():.3g}, from {returns.min():.4g} to {returns.max():.4g})."
    )
    if "gif" in options:
        from rnnrl_lessons.cli.film import film

        for driver in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"):  # pygame needs no speaker or screen
            os.environ.setdefault(driver, "dummy")
        try:
            filmed = make_env(env, {**env_kwargs, "render_mode": "rgb_array"})
        except TypeError as error:
            raise ValueError("--gif needs an environment that takes a render_mode.") from error
        with closing(filmed):
            if isinstance(filmed, gym.vector.VectorEnv):
                raise ValueError("--gif films one environment. Name a single one with --env.")
            film(run.agent.player(greedy), filmed, int(options["seed"]), _output(gif))
        print(f"Wrote {options['gif']}.")


def diagnose(options: Options) -> None:
    """Say what keeps a run from learning, and what to try."""
    picture = options.pop("plot", None)
    env = named_env(options.pop("env")) if "env" in options else None
    print(report := diagnosis.diagnose(env=env, **options))
    if picture is not None:
        _save(report.figure(), picture)


def export(options: Options) -> None:
    """Write one step of an agent as an ONNX file, and check it against the player."""
    source = Path(options["run"]).expanduser()
    beside = source / "policy.onnx" if source.is_dir() else source.with_suffix(".onnx")
    exporting.export(runs.load(source), file := options.get("out", beside))
    print(f"Wrote {file}.")


def plot(options: Options) -> None:
    """Draw the curves of runs, with the seeds of each experiment together, and print a table."""
    from rnnrl_lessons import studies

    groups = studies.groups(*options["runs"], show=options["show"])
    _save(studies.plot_curves(groups, show=options["show"], title=options["title"]), options["out"])
    print(studies.curve_table(groups))


def _save(figure: Any, given: str) -> None:
    name = Path(given) if Path(given).suffix else Path(given).with_suffix(".png")
    figure.savefig(_output(name), dpi=150)
    print(f"Wrote {name}.")


def named_env(text: str) -> EnvSource:
    """The function that `module:function` names. Anything else is taken for an id.

    Only text that the user typed may come here. Text from a checkpoint must never name a function.
    """
    module_name, colon, name = text.rpartition(":")
    if module_name.endswith(".py"):
        raise ValueError(
            f"Name a module, not a file: {Path(module_name).stem}:{name}, from the file's folder."
        )
    if colon and os.getcwd() not in sys.path:  # only now: this folder may be a stranger's run
        sys.path.append(os.getcwd())
    if not (colon and name.isidentifier()):
        return text
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"Cannot import {module_name}: {error}. Install it, or run from its folder."
        ) from error
    if callable(function := getattr(module, name, None)):
        return function
    if any(spec.name == name for spec in gym.registry.values()):
        return text
    raise ValueError(
        f"The module {module_name} has no function {name!r}, and registers no such id."
    )


def _output(name: str | Path) -> Path:
    file = full_path(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
