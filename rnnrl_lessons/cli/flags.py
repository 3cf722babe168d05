"""The command's flags. Those for an agent's settings are made from its settings class."""

import argparse
import ast
import inspect
import re
from dataclasses import Field, fields
from importlib.metadata import version
from typing import Any, NoReturn

from rnnrl_lessons import imitation, training
from rnnrl_lessons.agents import AGENTS
from rnnrl_lessons.cli import commands, lessons, studying
from rnnrl_lessons.cli.commands import UsageError
from rnnrl_lessons.support.settings import suggest

_ENV = "A Gymnasium id, module:id, or module:function for a function that makes one."
_TRAIN = {
    "steps": "Environment steps, summed over the environments. With --resume, a new total.",
    "seed": "The same seed gives the same run on one machine.",
    "eval_every": "Evaluate greedily after every so many steps, and keep best.pt. 0 means never.",
    "eval_episodes": "Episodes in each of those evaluations.",
    "subprocesses": "Give each environment a process. This pays only for slow ones.",
    "device": "Where the networks live. Only the CPU has been tested.",
    "threads": "torch's threads. One is fastest for small networks.",
    "tensorboard": "Also write TensorBoard logs.",
}

_IMITATE = {
    "steps": "How many steps the teacher labels.",
    "seed": _TRAIN["seed"],
    "updates": "Gradient steps in all.",
    "window": "How many steps the gradient goes back.",
    "eval_episodes": "How many episodes the clone plays at the end.",
}


class _Parser(argparse.ArgumentParser):
    """Records only the flags that were given, and raises where argparse would print and exit."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        known = self._option_string_actions
        for word in args if self._subparsers is None else ():
            if word.startswith("--") and word != "--" and (name := word.split("=")[0]) not in known:
                hint = suggest(name[2:], (flag[2:] for flag in known if flag[1] == "-"))
                hint = hint.replace(" '", " '--") if hint.endswith("?") else ""
                raise UsageError(f"There is no flag {name}. {hint} See `{self.prog} --help`.")
        return super().parse_known_args(args, namespace)


def parse(arguments: list[str]) -> dict[str, Any]:
    """The given options by name, and under `"command"` the function that takes them."""
    # A setting is --hidden-size here and hidden_size elsewhere, so allow either.
    hyphenated = [re.sub(r"^--[\w-]+", lambda m: m[0].replace("_", "-"), a) for a in arguments]
    given = vars(_parser().parse_args(hyphenated)).items()
    return {k: dict(v) if k == "env_kwargs" else v for k, v in given}


def _parser() -> _Parser:
    parser = _Parser(
        prog="rnnrl",
        description="Train, evaluate and compare recurrent agents, and get the book's notebooks.",
        epilog="An error is one line. Add --traceback to any command to see all of it.",
    )
    parser.add_argument("--version", action="version", version=version("rnnrl-lessons"))
    choices = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, function: Any) -> Any:
        each = choices.add_parser(name, help=function.__doc__, description=function.__doc__)
        each.set_defaults(command=function)
        return each

    _add_train(command("train", commands.train))
    _add_imitate(command("imitate", commands.imitate))

    add = command("eval", commands.evaluate).add_argument
    add("run", metavar="RUN", help="A run's folder, or a saved agent such as RUN/best.pt.")
    add("--episodes", type=_value, default=100, metavar="N", help="How many. Default: 100.")
    add("--seed", type=_value, default=0, metavar="N", help="Of the episodes. Default: 0.")
    add("--sample", action="store_true", help="Sample actions, in place of taking the best.")
    add("--max-steps", type=_value, metavar="N", help="An episode this long is endless.")
    add("--gif", metavar="FILE", help="Also film the first episode, up to 1000 steps.")
    add("--device", default="cpu", help="Default: cpu.")
    _add_env(add, " Default: the run's own.")

    add = command("diagnose", commands.diagnose).add_argument
    add("run", metavar="RUN", help="A run's folder, finished or not.")
    add("--episodes", type=_value, metavar="N", help="For each length of history. Default: 50.")
    add("--seed", type=_value, metavar="N", help="Of the episodes. Default: 0.")
    add("--max-steps", type=_value, metavar="N", help="An episode this long is endless.")
    add("--plot", metavar="FILE", help="Also draw the return against the history: PNG, SVG or PDF.")
    _add_env(add, " Default: the run's own.")

    add = command("export", commands.export).add_argument
    add("run", metavar="RUN", help="A run's folder, or a saved agent such as RUN/best.pt.")
    add("--out", metavar="FILE", help="Default: RUN/policy.onnx, or beside a saved agent.")

    add = command("plot", commands.plot).add_argument
    add("runs", nargs="+", metavar="RUN", help="Runs, finished or not, or folders of them.")
    add("--out", default="curves.png", metavar="FILE", help="PNG, SVG or PDF. Default: curves.png.")
    shown = "return (the default), evaluations, or a diagnostic such as entropy."
    add("--show", default="return", metavar="NAME", help=shown)
    add("--title", default="", metavar="TEXT", help="Written above the plot.")

    add = command("study", studying.study).add_argument
    add(
        "name",
        nargs="?",
        default=None,
        metavar="NAME",
        help="Leave it out for a list, or to show --out.",
    )
    add("--out", metavar="DIR", help="Default: studies, or studies-X with --scale X.")
    add("--scale", type=_value, default=1, metavar="X", help="Train X times as long. Default: 1.")
    _add_workers(add)

    add = (comparing := command("compare", studying.compare)).add_argument
    _add_env(add)
    add("--steps", type=_value, metavar="N", help="Of each run. Default: 50000.")
    add("--out", metavar="DIR", help="To continue one. Default: runs/compare-1, or the next free.")
    _add_workers(add)
    _add_settings(comparing, {"ppo": AGENTS["ppo"]})

    add = command("lessons", lessons.lessons).add_argument
    add("folder", nargs="?", default="lessons", metavar="DIR", help="Default: lessons.")
    add("--no-solutions", action="store_true", help="Leave out the exercises' solutions.")
    add("--clear-outputs", action="store_true", help="Leave out what the cells printed and drew.")
    return parser


def _add_workers(add: Any) -> None:
    add("--seeds", type=_value, default=10, metavar="N", help="For each arm. Default: 10.")
    add("--jobs", type=_value, metavar="N", help="Local processes. Default: one for each core.")
    add("--scheduler", metavar="ADDRESS", help="Use the workers of this Dask scheduler.")


def _add_env(add: Any, more: str = "") -> None:
    add("--env", metavar="ENV", help=_ENV + more)
    add(
        "--env-kwargs",
        type=_keyword,
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="Keyword arguments for the environment.",
    )


def _add_train(parser: _Parser) -> None:
    parser.usage = "%(prog)s ALGORITHM --env ENV [flags]\n       %(prog)s --resume RUN"
    add = parser.add_argument
    add("algorithm", nargs="?", default=None, metavar="ALGORITHM", help=", ".join(AGENTS))
    _add_env(add)
    add("--out", metavar="RUN", help="A new folder. Default: runs/ALGORITHM-1, or the next free.")
    add(
        "--eval-env", metavar="ENV", help="Evaluate here. It takes no --env-kwargs. Default: --env."
    )
    add("--resume", metavar="RUN", help="Continue a run from its last checkpoint.")
    add("--init", metavar="RUN", help="Start from the agent of a run, or from a saved one.")
    _add_learning(parser, training.train, _TRAIN)


def _add_imitate(parser: _Parser) -> None:
    parser.usage = "%(prog)s ALGORITHM --env ENV (--teacher NAME | --episodes NAME) --out RUN"
    add = parser.add_argument
    add("algorithm", nargs="?", default=None, metavar="ALGORITHM", help=", ".join(AGENTS))
    _add_env(add)
    add("--teacher", metavar="NAME", help="A run, a saved agent, or module:function.")
    add("--teacher-info", metavar="KEY", help="The key of info that the teacher observes.")
    add("--episodes", metavar="NAME", help="A local Minari dataset's id, or module:function.")
    add("--out", metavar="RUN", required=True, help="A new folder.")
    _add_learning(parser, imitation.imitate, _IMITATE)


def _add_learning(parser: _Parser, function: Any, described: dict[str, str]) -> None:
    _add_flag(parser, "progress", bool, "Default: a bar in a terminal, and otherwise lines.")
    defaults = inspect.signature(function).parameters
    for name, words in described.items():
        default = defaults[name].default
        _add_flag(parser, name, type(default), _with_default(words, default))
    _add_settings(parser, AGENTS)


def _add_settings(parser: _Parser, agents: dict[str, Any]) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", help="A TOML file of settings. Flags outrank it.")
    _add_flag(parser, "tuned", bool, "Start from the settings tuned for one of the book's tasks.")
    kinds = "Start from the settings for a kind of task: memory (the default), pixels or control."
    add("--recipe", nargs="?", const=True, metavar="KIND", help=kinds)
    add("--no-recipe", dest="recipe", action="store_false", help="Whatever --config says.")
    recipe = "Start from ppo's settings for a task that may need to look N steps back."
    add("--long-memory", type=_value, metavar="N", help=recipe)
    groups: dict[str, Any] = {}
    for name, declared in _settings(agents).items():
        title = f"settings of {', '.join(declared)}"
        groups[title] = groups.get(title) or parser.add_argument_group(title)
        kind = next(iter(declared.values())).metadata["kind"]
        _add_flag(groups[title], name, kind, _help(declared))


def _settings(agents: dict[str, Any]) -> dict[str, dict[str, Field]]:
    """For each setting that can be written as text, its field in each algorithm that has it."""
    found: dict[str, dict[str, Field]] = {}
    for algorithm, cls in agents.items():
        for each in fields(cls.settings_class):
            if each.metadata and (each.metadata["kind"] is not object or each.metadata["words"]):
                found.setdefault(each.name, {})[algorithm] = each
    return found


def _help(declared: dict[str, Field]) -> str:
    """One text for all algorithms, or one for each set of them that agree."""
    texts: dict[str, list[str]] = {}
    for algorithm, each in declared.items():
        words, kind = each.metadata["words"], each.metadata["kind"]
        choices = f" {'A number, or' if kind in (int, float) else 'One of'} {', '.join(words)}."
        text = _with_default(each.metadata["help"] + (choices if words else ""), each.default)
        texts.setdefault(text, []).append(algorithm)
    if len(texts) == 1:
        return next(iter(texts))
    return " ".join(f"[{', '.join(algorithms)}] {text}" for text, algorithms in texts.items())


def _with_default(words: str, default: Any) -> str:
    if default is None:  # the words say what that means
        return words
    if isinstance(default, bool):
        default = "yes" if default else "no"
    shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
    return f"{words} Default: {shown}."


def _add_flag(group: Any, name: str, kind: type, words: str) -> None:
    options: dict[str, Any] = {"type": _value, "metavar": "N"}
    if kind is bool:
        options = {"action": argparse.BooleanOptionalAction}
    elif kind is tuple:
        options["nargs"] = "*"
    elif kind in (str, object):
        options = {"metavar": "NAME"}
    group.add_argument(f"--{name.replace('_', '-')}", help=words.replace("%", "%%"), **options)


def _value(text: str) -> Any:
    """A number, a list, true or false as such. Anything else is a string."""
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):  # Python would read 100,000 as the pair (100, 0)
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, as in length=20, not {text!r}")
    return name, _value(value)
