"""Teach an agent by example: behaviour cloning from logs, or DAgger (Ross et al. 2011)."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rnnrl_lessons.agents import Agent, agent_class
from rnnrl_lessons.agents.acting import Acting
from rnnrl_lessons.agents.examples import Example, Teacher, logged, split
from rnnrl_lessons.envs.making import EnvSource, env_seeds, make_env
from rnnrl_lessons.envs.stepping import Envs
from rnnrl_lessons.evaluation import score_of_run
from rnnrl_lessons.runs import Folder, Plan, Run, starting
from rnnrl_lessons.runs.progress import Progress
from rnnrl_lessons.runs.run import Recorder
from rnnrl_lessons.runs.tasks import Tasks
from rnnrl_lessons.sequences import masked_mean, pad
from rnnrl_lessons.support.seeding import seeded
from rnnrl_lessons.support.settings import whole_number
from rnnrl_lessons.support.sizes import require_ram

_ROUNDS, _EPISODES_IN_A_BATCH = 10, 32


def imitate(
    algorithm: str | type[Agent],
    env: EnvSource,
    steps: int = 50_000,
    seed: int = 0,
    out: str | Path | None = None,
    *,
    teacher: Any = None,
    teacher_info: str | None = None,
    episodes: Iterable[Any] | None = None,
    updates: int = 2000,
    window: int = 256,
    eval_episodes: int = 20,
    env_kwargs: dict[str, Any] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Train an agent's actor to act as a teacher does, or as some logged episodes did.

    With a teacher this is DAgger, in ten rounds. The teacher plays the first, and the student
    the others. The teacher labels every step, and after each round the student learns from all
    labels so far. No critic is trained: go on with `train(..., init=run)`.

    Args:
        algorithm, env, seed, out, env_kwargs, progress: As in `train`.
        steps: How many steps the teacher labels.
        teacher: An agent, or a function `(observation, info)` that returns an action in the
            environment's units. If `env` is a vector, the function takes and returns batches. A
            rule that remembers has `reset`, as in `evaluate`.
        teacher_info: The key of `info` that the teacher is shown in place of the observation.
        episodes: Logs, in place of a teacher. Each has `observations` (`[T]` or `[T + 1]`) and
            `actions` (`[T]`) in the environment's units, as attributes or as keys. Minari's will
            do. `rewards` are read with `previous_reward`, and `infos` with `action_mask`. A log
            with flags such as `terminals` and `timeouts`, as D4RL has them, is cut at those.
        updates: Gradient steps in all, each on up to 32 episodes.
        window: How far the gradient goes back. The state is carried through a longer episode.
        eval_episodes: The clone plays this many at the end, since its loss does not tell how well
            it plays. Give 0 if `env` must not be stepped.
        **settings: Fields of the agent's settings class.

    Returns:
        The run. Its `history` holds the episodes that were labelled, and `evaluations` the
        clone's return. `out` is brought up to date after each round.
    """
    if (teacher is None) == (episodes is None):
        raise ValueError("Give either a teacher or logged episodes.")
    if settings.get("critic_info"):
        raise ValueError("imitate trains no critic. Give critic_info to train(..., init=run).")
    updates, window = whole_number("updates", updates, _ROUNDS), whole_number("window", window, 1)
    plan = Plan(steps=whole_number("steps", steps, _ROUNDS), seed=whole_number("seed", seed, 0))
    plan.eval_episodes, plan.clone = whole_number("eval_episodes", eval_episodes, 0), True
    settings = {"critic_first": starting.CRITIC_FIRST} | settings
    with seeded(plan.seed, torch.device("cpu")), ExitStack() as stack:
        tasks = stack.enter_context(Tasks(env, env_kwargs or {}))
        first = tasks.open(plan)
        agent = starting.new_agent(agent_class(algorithm), first, settings, plan.seed)
        run = Run(agent, plan)
        if episodes is None:
            _check_size(agent, plan.steps, window)
            guide = Teacher(teacher, teacher_info, agent, first)
            count = 1 if guide.remembers else agent.settings.n_envs
            make = partial(make_env, env, env_kwargs)
            envs = tasks.enter_context(Envs(first, make, count, agent.packer, playing=True))
            envs.reset(env_seeds(plan.seed, envs.count, purpose=0))
            rounds = _dagger(run, envs, guide)
        else:
            examples = logged(episodes, agent)
            plan.steps = sum(len(each.labels) for each in examples)
            rounds = _replayed(run, examples)
        folder = None if out is None else stack.enter_context(Folder.create(out, run))
        _learn(run, rounds, updates, window, folder, progress)
        tasks.close()
        if plan.eval_episodes:
            _play(run, tasks)
        if folder:
            folder.keep_up(run, save_now=True)
    return run


def _play(run: Run, tasks: Tasks) -> None:
    try:
        score = score_of_run(run, *tasks.tested, run.plan.eval_episodes, run.plan.seed)
    except Exception as error:  # beside logs, env may be only its spaces. The clone is not lost.
        warnings.warn(f"The clone could not be played: {error!r}", stacklevel=3)
    else:
        run.record("evaluations", {"return": score})


def _learn(
    run: Run,
    rounds: Iterator[list[Example]],
    updates: int,
    window: int,
    folder: Folder | None,
    progress: bool | None,
) -> None:
    """After each round, take a tenth of the updates on its episodes, and save."""
    agent, before = run.agent, 0
    optimizer = torch.optim.Adam(agent.parameters(), fused=True)
    with Progress(run, progress) as shown:
        for number, examples in enumerate(rounds):
            share = range(number * updates // _ROUNDS, (number + 1) * updates // _ROUNDS)
            # Each round must reach the end of the longest episode, so an update may span windows.
            span = math.ceil(max(len(each.labels) for each in examples) / window / len(share))
            losses, total = _losses(agent, examples, window), 0.0
            for done in share:
                agent.progress = done / updates
                optimizer.param_groups[0]["lr"] = agent.settings.learning_rate * agent.annealed
                optimizer.zero_grad()
                for loss in islice(losses, span):
                    (loss / span).backward()
                    total += loss.item() / span
                nn.utils.clip_grad_norm_(agent.parameters(), 1.0, error_if_nonfinite=True)
                optimizer.step()
                for trunk in agent.trunks.values():
                    trunk.memory.after_update()
            agent.reset_targets()
            run.record("diagnostics", {"name": "cloning_loss", "value": total / len(share)})
            shown.update(run.step - before, new_tenth=True, evaluated=False)
            before = run.step
            if folder and number == 0:
                folder.begin(run)
            elif folder:
                folder.keep_up(run, save_now=True)


def _check_size(agent: Agent, steps: int, window: int) -> None:
    packed = agent.packer.packed_space
    step_bytes = np.zeros(packed.shape, packed.dtype).nbytes + 16
    batch = 4 * min(steps, _EPISODES_IN_A_BATCH * window) * agent.observations.size
    require_ram(
        {("the labelled steps", "steps"): 2 * steps * step_bytes, ("a batch", "window"): batch}
    )


def _replayed(run: Run, examples: list[Example]) -> Iterator[list[Example]]:
    """Cloning: every round has the same episodes."""
    for each in examples:
        run.agent.inputs.update(each.observations)
    for number in range(1, _ROUNDS + 1):
        run.step = number * run.plan.steps // _ROUNDS
        yield examples


def _dagger(run: Run, envs: Envs, teacher: Teacher) -> Iterator[list[Example]]:
    """After each round, all the episodes so far, finished or not.

    A wide vector would spend all the steps on beginnings. So in the first round, columns are given
    up until those that are left have each had the steps to finish an episode.
    """
    agent, student, log = run.agent, Acting(run.agent, envs.count), Recorder(run)
    rows: list[list[np.ndarray]] = []
    width, labelled, finished = envs.count, 0, np.zeros(envs.count, bool)
    for number in range(_ROUNDS):
        begun, due = len(rows), (number + 1) * run.plan.steps / _ROUNDS
        while labelled < due:
            labels, seen = teacher.labels(envs), envs.observations
            row = envs.starts, envs.acting, seen, student.actions, student.rewards, labels
            rows.append([part[:width].copy() for part in row])
            taken = student.decide(seen, greedy=True)
            if number == 0:
                student.actions, taken = labels, agent.actions.to_env(labels)
            outcome = envs.step(taken)
            student.note(outcome.rewards, envs.starts)
            teacher.note(taken, outcome.rewards, envs.starts)
            labelled += int(outcome.acted[:width].sum())
            finished |= outcome.terminated | outcome.truncated
            while number == 0 and labelled >= due and width > 1 and not finished[:width].all():
                width //= 2
                rows = [[part[:width] for part in row] for row in rows]
                labelled = sum(int(real.sum()) for _, real, *_ in rows)
            run.step = max(run.step, labelled)
            log.record([each for each in envs.ended if each.column < width], diagnostics={})
        for _, real, seen, *_ in rows[begun:]:
            agent.inputs.update(seen[real])
        # Each part is [B, T, ...], so that picking the real steps goes column by column.
        starts, real, *parts = (np.stack(part, axis=1) for part in zip(*rows))
        yield split(Example(*(part[real] for part in parts)), starts[real])


def _losses(agent: Agent, examples: list[Example], window: int) -> Iterator[Tensor]:
    """Without end: the loss on each window of each batch of padded episodes."""
    while True:
        for index in torch.randperm(len(examples)).split(_EPISODES_IN_A_BATCH):
            batch, state = [examples[i] for i in index], agent.fresh_states(len(index))["actor"]
            for first in range(0, max(len(each.labels) for each in batch), window):
                (seen, mask), (actions, _), (rewards, _), (labels, _) = (
                    pad([torch.from_numpy(steps[first : first + window]) for steps in part])
                    for part in zip(*batch)
                )
                starts = torch.zeros_like(mask)
                starts[0] = first == 0
                given = agent.inputs(*(x.numpy() for x in (seen, actions, rewards, starts)))
                inputs = agent.tensor(given)
                features, state = agent.trunks["actor"](inputs, state.detach(), starts)
                errors = agent.cloning_errors(features, labels, agent.allowed(inputs))
                yield masked_mean(errors, mask)
