"""Does a task need memory? The cheap arms of the memory study, on any environment."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rnnrl_lessons.agents import PPO
from rnnrl_lessons.envs.making import EnvSource, opened_env
from rnnrl_lessons.evaluation import score_of_run
from rnnrl_lessons.runs import Plan, Run
from rnnrl_lessons.runs.starting import new_agent
from rnnrl_lessons.studies.arms import Arm, Panel, Study
from rnnrl_lessons.studies.intervals import difference, iqm
from rnnrl_lessons.studies.reports import failures, rounded, scores
from rnnrl_lessons.support.seeding import seeded
from rnnrl_lessons.support.settings import whole_number

_FEWEST_SEEDS = 5
_LEVEL = 0.975  # two memories each get a try at beating none, so each try must be stricter
_NEGLIGIBLE = 0.05  # of what the agent without memory has gained over an untrained one


def comparison(
    env: EnvSource, steps: int = 50_000, env_kwargs: dict[str, Any] | None = None, **settings: Any
) -> Study:
    """A study of PPO on `env` with no memory, a stack of 4 and an LSTM. Give it to `run`.

    Args:
        **settings: For all three arms. `frames=` sizes the stack, `memory=` replaces the LSTM,
            and a `learning_rate=` is used in place of tuning one.
    """
    steps, env_kwargs = whole_number("steps", steps, 1), env_kwargs or {}
    s = PPO.settings_class.of(settings)
    if s.memory in ("none", "stack"):
        raise ValueError(f"memory={s.memory!r} is always compared. Name another, such as 'gru'.")
    # A faulty environment fails once, and now.
    _untrained(env, env_kwargs, settings | {"memory": "none"}, seed=0, episodes=1)
    rates = Arm.rates if settings.pop("learning_rate", None) is None else (s.learning_rate,)
    kind = s.memory if isinstance(s.memory, str) else "own memory"
    last = Arm(kind, "ppo", env, steps, settings, env_kwargs, rates, both_ways=True)
    none = last.but("none", memory="none")
    none.settings.pop("previous_action", None)  # the last action and reward would be memory
    none.settings.pop("previous_reward", None)
    arms = {
        "none": replace(none, measures=(partial(_baseline, env),)),
        f"stack of {s.frames}": last.but("stack", memory="stack"),
        kind.upper() if kind in ("lstm", "gru", "lru") else kind: last,
    }
    name = env if isinstance(env, str) else getattr(env, "__name__", "your task")
    panel = Panel(f"PPO on {name}, {steps:,} steps", ("return", "training_return"), arms)
    return Study("Does the task need memory?", {"memory": panel})


def verdict(study: Study, folder: str | Path) -> str:
    """Answer a `comparison` in a sentence, from the final returns that `folder` holds."""
    arms = study.panels["memory"].arms
    none, stack, lstm = (scores(arm, "return", folder) for arm in arms.values())
    labels = list(arms)[1:]
    answer = judge(none, stack, lstm, scores(arms["none"], "untrained_return", folder), *labels)
    failed = len(failures(study, folder))
    return f"{answer} {failed} run(s) failed, and are not counted." if failed else answer


def judge(
    none: list[float],
    stack: list[float],
    lstm: list[float],
    untrained: list[float],
    stack_name: str = "stack of 4",
    name: str = "LSTM",
) -> str:
    """The verdict on each arm's returns, one for each seed."""
    if min(map(len, (none, stack, lstm, untrained))) < _FEWEST_SEEDS:
        return f"These runs cannot tell: each memory needs {_FEWEST_SEEDS} finished seeds or more."
    a, b, c = (rounded(iqm(each).value, like=none + stack + lstm) for each in (none, stack, lstm))
    article = "an" if name[0] in "Lo" else "a"
    means = f"{a} without memory, {b} with a {stack_name}, {c} with {article} {name}"
    learned = difference(none, untrained)
    negligible = _NEGLIGIBLE * max(learned.value, 0)
    gains = [difference(each, none, _LEVEL) for each in (stack, lstm)]
    if gains[1].low > negligible and difference(lstm, stack).low > negligible:
        return f"Memory helps, and the {name} beats the stack ({means})."
    if gains[0].low > negligible:
        return f"Memory helps, and the {name} is not clearly better than the stack ({means})."
    if gains[1].low > negligible:
        return f"Memory helps, though only the {name} clearly does ({means})."
    if all(difference(each, untrained).low <= 0 for each in (none, stack, lstm)):
        return f"These runs cannot tell, since no agent clearly learned: train longer ({means})."
    if learned.low > 0 and all(gain.high <= negligible for gain in gains):
        return f"Memory did not help in this many steps ({means})."
    return f"These runs cannot tell, since the seeds differ too much: add seeds or steps ({means})."


def _baseline(env: EnvSource, run: Run) -> dict[str, float]:
    settings, plan = vars(run.agent.settings), run.plan
    return {"untrained_return": _untrained(env, plan.env_kwargs, settings, plan.seed, episodes=20)}


def _untrained(env: EnvSource, env_kwargs: dict, settings: dict, seed: int, episodes: int) -> float:
    """What an agent earns before it has learned anything, scored as the arms are."""
    with seeded(seed, torch.device("cpu")), opened_env(env, env_kwargs) as sample:
        run = Run(new_agent(PPO, sample, settings, seed), Plan())
    return max(score_of_run(run, env, env_kwargs, episodes, seed, way) for way in (True, False))
