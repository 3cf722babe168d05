"""The training loop, and then the two ways into it: `train` and `resume`."""

from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from rnnrl_lessons import runs
from rnnrl_lessons.agents import Agent, agent_class
from rnnrl_lessons.collecting import Collector
from rnnrl_lessons.envs.making import EnvSource, env_seeds
from rnnrl_lessons.evaluation import score_of_run
from rnnrl_lessons.runs import Folder, Plan, Run, starting
from rnnrl_lessons.runs.progress import Progress
from rnnrl_lessons.runs.run import Recorder
from rnnrl_lessons.runs.saving import usable_device
from rnnrl_lessons.runs.tasks import Tasks
from rnnrl_lessons.support.files import full_path
from rnnrl_lessons.support.interrupts import uninterrupted
from rnnrl_lessons.support.seeding import seeded
from rnnrl_lessons.support.settings import whole_number


def loop(run: Run, collector: Collector, after_step: Callable[[int], bool], kept: bool) -> None:
    """Collect a step, and show it to the agent, which learns when it has enough. Repeat.

    Args:
        after_step: Evaluates and saves. It is told how many steps were taken, and may stop the run.
        kept: Ctrl-C will save the run, and so must wait while it is half changed.
    """
    agent, total, log, stop = run.agent, run.plan.steps, Recorder(run), False
    while run.step < total and not stop:
        agent.progress = (run.step - agent.pending) / total  # step sizes fall as this rises
        step = collector.step()
        with uninterrupted() if kept else nullcontext():
            taken = int(step.acted.sum())
            run.step += taken
            diagnostics = agent.observe(step)
            if run.step >= total:
                diagnostics, agent.progress = agent.finish() or diagnostics, 1.0
            log.record(collector.envs.ended, diagnostics)
        stop = after_step(taken)


def train(
    algorithm: str | type[Agent],
    env: EnvSource,
    steps: int = 100_000,
    seed: int = 0,
    out: str | Path | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    init: starting.Init | None = None,
    eval_every: int = 0,
    eval_episodes: int = 20,
    eval_env: EnvSource | None = None,
    subprocesses: bool = False,
    device: str = "cpu",
    threads: int = 1,
    tensorboard: bool = False,
    progress: bool | None = None,
    callback: Callable[[Run], bool | None] | None = None,
    **settings: Any,
) -> Run:
    """Train an agent. The same arguments give the same run on one machine.

    Args:
        algorithm: `"ppo"`, `"drqn"`, `"sac"`, `"td3"`, or your subclass of one of them.
        env: A Gymnasium id, a `module:id`, or a function that makes a new environment. Or a
            `gymnasium.vector.VectorEnv` in any autoreset mode, or a function that makes one.
        steps: Environment steps, summed over the environments.
        seed: Of the weights, the actions and the environments.
        out: A new folder for settings, logs and checkpoints. Ctrl-C writes a checkpoint.
        env_kwargs: Passed to `gymnasium.make`, or to the function.
        init: A run, a saved agent's path or an agent, to start from a copy of its weights,
            normalisation and settings. The optimiser, replay, schedules and scale of the rewards
            are new, and so is a critic whose settings you change. A new critic, or a clone's,
            learns alone for the first fifth of the run, unless you set `critic_first`. There is no
            random play at the start.
        eval_every: Evaluate greedily after every so many steps, and at the end. 0 means never.
            With `out`, the agent that scored best is kept as `best.pt`.
        eval_episodes: Episodes in each of those evaluations.
        eval_env: Evaluate here, and not in `env`: a task without the aids of training, say. It gets
            no `env_kwargs`. Without `eval_every`, it is played once, at the end.
        subprocesses: Give each environment a process. This pays only for slow environments.
        device: Where the networks live. Only the CPU has been tested.
        threads: torch's threads during the run. One is fastest for small networks.
        tensorboard: Also write TensorBoard logs into `out`.
        progress: Show a progress bar. By default there is one in a terminal or a notebook, and
            elsewhere a line now and then. False shows nothing.
        callback: Called with the run after each step of the environments. True stops the run.
        **settings: Fields of the agent's settings class, such as `memory="gru"`.

    Returns:
        The run: `run.agent`, and logs such as `run.history`.
    """
    cls = agent_class(algorithm)
    for name, flag in (("subprocesses", subprocesses), ("tensorboard", tensorboard)):
        if flag not in (True, False):
            raise ValueError(f"{name} must be true or false, got {flag!r}.")
    if tensorboard and out is None:
        raise ValueError("tensorboard=True needs a folder to write to: give out= as well.")
    plan = Plan(
        steps=whole_number("steps", steps, 1),
        seed=whole_number("seed", seed, 0),
        eval_every=whole_number("eval_every", eval_every, 0),
        eval_episodes=whole_number("eval_episodes", eval_episodes, 1),
        subprocesses=bool(subprocesses),
        device=str(device),
        threads=whole_number("threads", threads, 1),
        tensorboard=bool(tensorboard),
    )
    path, place = None if out is None else full_path(out), usable_device(plan.device)
    old = None if init is None else starting.agent_of(init, cls, settings)
    with Tasks(env, env_kwargs or {}, eval_env) as tasks:
        with seeded(plan.seed, place):
            first = tasks.open(plan)
            if old is None:
                agent = starting.new_agent(cls, first, settings, plan.seed, plan.steps)
            else:
                agent = starting.copied_agent(cls, first, settings, old, plan.seed, plan.steps)
            tasks.check(agent, plan)
        agent.to(place).check_size(plan.steps)
        run = Run(agent, plan)
        with nullcontext() if path is None else Folder.create(path, run) as folder:
            _watched_loop(run, tasks, folder, progress, callback)
    return run


def resume(
    path: str | Path,
    env: EnvSource | None = None,
    *,
    steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    eval_env: EnvSource | None = None,
    algorithm: type[Agent] | None = None,
    device: str | None = None,
    progress: bool | None = None,
    callback: Callable[[Run], bool | None] | None = None,
    **functions: Any,
) -> Run:
    """Continue a run from its last checkpoint, or make it longer.

    The environments begin new episodes. Logs written after the checkpoint are dropped.
    A checkpoint holds no code, so whatever was given as code must be given again.

    Args:
        path: The run's folder.
        env, eval_env: Needed if the run was given a function, or a `module:id` that has not been
            imported. With another task, the best score starts again, and the old `best.pt` gets
            another name.
        steps: A new total, even for a finished run. Every schedule goes on as if that had been
            the total all along: from 100,000 to 300,000, the learning rate starts again at two
            thirds of its first value, and falls to 0 at the new end.
        env_kwargs: Needed if the run's were not plain data. They go over the stored ones, which
            another environment is not given.
        algorithm: Needed if it was given a subclass.
        device: By default, the one that the run was on.
        progress, callback: As in `train`.
        **functions: `encoder=` and `memory=`, if they were functions.
    """
    with Folder.open(path) as folder:
        run = runs.read(path, algorithm, device, functions, to_train=True)
        plan, before = run.plan, replace(run.plan)
        if plan.clone:
            raise ValueError(f"{path} is a clone. Fine-tune it in a new run, with init= or --init.")
        if steps is not None and steps != plan.steps:
            if (total := whole_number("steps", steps, 1)) < run.step:
                raise ValueError(
                    f"steps is the new total, and {path} has taken {run.step} already. "
                    f"For {total} more, give {run.step + total}."
                )
            plan.steps = total
        with Tasks.of_run(plan, env, env_kwargs, eval_env, path) as tasks:
            with seeded(plan.seed, run.agent.device):
                tasks.open(plan)
                tasks.check(run.agent, plan)
            run.agent.check_size(plan.steps)
            new_task = tasks.differ_from(before)
            if new_task or _best_scores_anew(run, tasks, folder, algorithm, functions):
                folder.set_best_aside("is the best agent of the run's earlier task")
            if plan.steps != before.steps or new_task:
                folder.save(run)
            _watched_loop(run, tasks, folder, progress, callback)
    return run


def _watched_loop(
    run: Run,
    tasks: Tasks,
    folder: Folder | None,
    progress: bool | None,
    callback: Callable[[Run], bool | None] | None,
) -> None:
    """`loop`, with its environments, evaluations, checkpoints and progress bar."""
    plan = run.plan

    def after_step(taken: int) -> bool:
        before, every = run.step - taken, plan.eval_every or plan.steps
        due = run.step >= plan.steps or run.step // every > before // every
        if evaluated := due and plan.evaluates:
            run.record("evaluations", {"return": (score := _score(run, tasks))})
            if folder:
                folder.keep_if_best(run, score)
        new_tenth = 10 * run.step // plan.steps > 10 * before // plan.steps
        shown.update(taken, new_tenth, evaluated)
        stop = bool(callback and callback(run))
        if folder:
            folder.keep_up(run, save_now=new_tenth or stop)
        return stop

    seed = env_seeds(plan.seed, 1, purpose=2 + run.step)[0]  # a resumed run meets new episodes
    with ExitStack() as stack:
        stack.enter_context(seeded(seed, run.agent.device, plan.threads))
        options = tasks.env_kwargs, plan.subprocesses, True, tasks.first
        collector = stack.enter_context(closing(Collector(run.agent, tasks.env, seed, *options)))
        shown = stack.enter_context(Progress(run, progress))
        if folder:
            folder.begin(run)
            stack.enter_context(folder.saving_if_interrupted(run))
        loop(run, collector, after_step, kept=folder is not None)
        shown.finish()


def _score(run: Run, tasks: Tasks) -> float:
    seed = env_seeds(run.plan.seed, 1, purpose=2)[0]  # a resumed run is tested on the same episodes
    return score_of_run(run, *tasks.tested, run.plan.eval_episodes, seed)


def _best_scores_anew(
    run: Run, tasks: Tasks, folder: Folder, algorithm: Any, functions: dict[str, Any]
) -> bool:
    """Code may have changed under its name. If so, `best.pt` no longer earns what it did."""
    if isinstance(tasks.tested[0], str) or (score := folder.best_score()) is None:
        return False
    best = runs.load(
        folder.path / runs.BEST, algorithm=algorithm, device=run.plan.device, **functions
    )
    return _score(replace(run, agent=best), tasks) != score
