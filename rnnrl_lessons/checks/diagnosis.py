"""Why does a run not learn, when its code is right? Read its logs, and cut its agent's history."""

import copy
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rnnrl_lessons import runs
from rnnrl_lessons.agents import Agent
from rnnrl_lessons.encoders import Trunk
from rnnrl_lessons.envs.making import EnvSource
from rnnrl_lessons.evaluation import evaluate
from rnnrl_lessons.memories import Memory, Stack
from rnnrl_lessons.runs.progress import clearly_below, never_moved
from rnnrl_lessons.support.settings import whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CUTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)  # a cut of k makes each step cost k times as much
_FEW_EPISODES = 200


@dataclass(repr=False)
class Diagnosis:
    """What `diagnose` found. Print it, or leave it last in a notebook's cell for the plot too.

    Attributes:
        reach: By `k`, the mean return when the agent is given only its last `k` steps. The last
            `k` is the longest episode that it played, so nothing is cut there.
        errors: The standard error of each of those means.
        findings: What was found and what to try, under the names `few_episodes`, `no_reward`,
            `stopped_exploring`, `same_actions`, `unused_memory` and `short_gradient`.
    """

    reach: dict[int, float]
    errors: dict[int, float]
    findings: dict[str, str]

    def __repr__(self) -> str:
        errors = {k: round(error, 9) for k, error in self.errors.items()}
        table = [f"{k:>8}  {value:z.3g} ± {errors[k]:.2g}" for k, value in self.reach.items()]
        table[-1] += ", the whole episode"
        found = self.findings.values() or [
            "Nothing stands out. If more is possible, train for longer."
        ]
        texts = (textwrap.fill(text, 88) for text in found)
        return "\n\n".join(["\n".join(["Given its last k steps, it returns:", *table]), *texts])

    def figure(self) -> "Figure":
        """Plot `reach`, with bars of two standard errors."""
        from rnnrl_lessons.figures import subplots

        figure, ax = subplots(size=(6.4, 2.8))
        *cuts, longest = self.reach
        labels, bars = [*map(str, cuts), f"all {longest}"], 2 * np.array([*self.errors.values()])
        ax.errorbar(labels, list(self.reach.values()), bars, marker="o", capsize=3)
        ax.set(xlabel="steps of history, k", ylabel="return", title="How far back does it look?")
        return figure

    def _ipython_display_(self) -> None:
        from rnnrl_lessons.figures import show

        print(self)
        show(self.figure(), alt="The return against the steps of history, as in the table above.")


def diagnose(
    run: runs.Run | str | Path,
    env: EnvSource | None = None,
    episodes: int = 50,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    max_steps: int = 20_000,
) -> Diagnosis:
    """Say what keeps a run from learning, and what to try. The run is not changed.

    The agent plays whole episodes, and then again with only its last 1, 2, 4 and up to 256 steps.
    Each step includes the last action, if the agent reads it. Episodes of hundreds of steps can
    take a minute. A finding is a lead, and no proof: it is not known what return is possible.

    Args:
        run: What `train` returned, or a run's folder.
        env: By default, the run's own.
        episodes: Played for each cut.
        env_kwargs: They go over the run's own.
        seed, max_steps: As in `evaluate`.
    """
    name = str(run) if isinstance(run, str | Path) else "The run"
    run = runs.read(run, None, "cpu", {}, to_train=False) if isinstance(run, str | Path) else run
    if not isinstance(run, runs.Run) or not run.step:
        raise ValueError(
            "diagnose reads the logs of a training, and an agent alone has none. "
            "Give it the run that `train` returned, or the run's folder."
        )
    env, kwargs = run.plan.task(env, env_kwargs, name)
    episodes = whole_number("episodes", episodes, 2)
    options: dict[str, Any] = {"env_kwargs": kwargs, "max_steps": max_steps}
    play = partial(evaluate, env=env, episodes=episodes, seed=seed, **options)
    whole, longest, unvaried = _watched(run.agent, play)
    returns = _cut_returns(run.agent, play, longest) | {longest: whole}
    best = max([*run.history["return"], *(each.max() for each in returns.values())])
    worst = min([*run.history["return"], *(each.min() for each in returns.values())])
    findings = _in_the_memory(run, returns)
    if any(run.diagnostics.values()) and not run.plan.clone:  # best.pt has no logs
        findings = _in_the_logs(run) | findings
    if unvaried and np.ptp(whole):
        findings["same_actions"] = (
            f"It acts alike in all {episodes} episodes, whatever it sees, though their returns "
            "differ. If what it sees should matter, it has not learned to use it. Train for "
            "longer, explore more, or begin with a shorter gap between a cue and its use."
        )
    if worst < best <= whole.min():  # it has learned to earn the best that was ever seen, each time
        findings = {key: text for key, text in findings.items() if key == "unused_memory"}
    return Diagnosis(
        {k: float(each.mean()) for k, each in returns.items()},
        {k: float(each.std(ddof=1) / len(each) ** 0.5) for k, each in returns.items()},
        findings,
    )


class _LastSteps(Memory):
    """At each step, runs `memory` afresh over the last `k` inputs. It only acts: `T` is 1."""

    def __init__(self, memory: Memory, k: int, input_size: int) -> None:
        super().__init__()
        self.memory, self.stack = memory, Stack(input_size, k)
        self.state_size, self.output_size = self.stack.state_size, memory.output_size

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        stacked, state = self.stack(inputs, state, starts)
        window = stacked[0].unflatten(1, (self.stack.frames, -1)).transpose(0, 1).flip(0)
        window = window[window[..., -1].any(1)]  # [up to k, B, F + 1]; the flag marks real steps
        fresh = inputs.new_zeros(len(state), self.memory.state_size)
        first = window[..., -1].cumsum(0) == 1
        return self.memory(window[..., :-1], fresh, first)[0][-1:], state


def _watched(agent: Agent, play: Any) -> tuple[np.ndarray, int, bool]:
    """What `play` returns, the longest episode, and whether the actions ignored what was seen."""
    ages, seen, taken = torch.zeros(1), defaultdict(set), defaultdict(set)
    act = agent.act

    def noting(
        inputs: Tensor, state: Tensor, starts: Tensor, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        nonlocal ages
        actions, state = act(inputs, state, starts, greedy)
        ages = torch.where(starts.cpu(), 0, 0 if starts.all() else ages) + 1
        for age, each, action in zip(ages.tolist(), inputs.cpu().numpy(), actions.cpu().numpy()):
            seen[age].add(hash(each.tobytes()))
            taken[age].add(action.tobytes())
        return actions, state

    watched = copy.copy(agent)  # the same weights
    watched.act = noting  # type: ignore[assignment,method-assign]
    returns = play(watched)
    varied = [max(map(len, each.values())) > 1 for each in (seen, taken)]
    return returns, max(seen), varied == [True, False]


def _cut_returns(agent: Agent, play: Any, longest: int) -> dict[int, np.ndarray]:
    """By each `k` below `longest`, the returns `[episodes]` that `play` gives."""
    trunk, cut = agent.trunks["actor"], {}
    try:
        for k in (k for k in _CUTS if k < longest):
            forgetful = partial(_LastSteps, trunk.memory, k)
            with agent.device:
                agent.trunks["actor"] = Trunk(trunk.encoder, trunk.input_size, forgetful)
            cut[k] = play(agent)
    finally:
        agent.trunks["actor"] = trunk
    return cut


def _in_the_logs(run: runs.Run) -> dict[str, str]:
    returns = np.array(run.history["return"])
    found: dict[str, str] = {}
    if len(returns) < _FEW_EPISODES:
        found["few_episodes"] = (
            f"Too few episodes: {run.step:,} steps made only {len(returns)}. An episode is one "
            "example of what to remember, and most tasks take hundreds or thousands. Train for "
            "longer, or begin with shorter episodes."
        )
    if len(returns) > 1 and (returns > returns.min()).mean() < 0.01:
        found["no_reward"] = (
            f"A better return was never or hardly ever seen: {(returns == returns.min()).sum()} of "
            f"{len(returns)} episodes returned {returns.min():.3g}. If more is possible, no "
            "memory can help until some do better. Begin with an easier task, pay for progress, or "
            "imitate a teacher."
        )
    if len(returns) > 1 and _variety(run) < 0.1:
        late, best = returns[-len(returns) // 10 :].mean(), np.quantile(returns, 0.99)
        if never_moved(returns) or best - late > 0.2 * np.ptp(returns):
            found["stopped_exploring"] = (
                "The policy has stopped exploring: it has lost over nine tenths of its randomness, "
                f"at a return of {late:.3g}. If more is possible, it will not find it. Lower "
                "learning_rate, and raise entropy_weight (PPO) or target_entropy (SAC)."
            )
    return found


def _variety(run: runs.Run) -> float:
    """The share of its randomness that the policy has left. DRQN and TD3 add theirs by rule."""
    log, actions = run.diagnostics, run.agent.actions
    entropy = [value for name, value in zip(log["name"], log["value"]) if name == "entropy"]
    if not entropy or (actions.discrete and actions.size == 1):
        return 1.0
    if actions.discrete:
        # With masks, the most that was seen tells how much choice there is.
        most = max(entropy) if run.agent.packer.mask_key else np.log(actions.choices).sum()
        return entropy[-1] / most if most > 0 else 1.0
    return np.exp((entropy[-1] - max(entropy)) / actions.size)  # of its standard deviation


def _in_the_memory(run: runs.Run, returns: dict[int, np.ndarray]) -> dict[str, str]:
    agent, found, longest = run.agent, {}, max(returns)
    s = agent.settings
    needed = max((k for k in returns if clearly_below(returns[k], returns[longest])), default=0)
    if longest > 1 and not needed:
        remedy = "`rl.recipe()`" if agent.name == "ppo" else "memory='hybrid'"
        advice = f"try {remedy}, whose memory lasts long, and holds streams too."
        found["unused_memory"] = (
            "The memory is not used: the last step alone does about as well as the whole episode. "
            "That is fine if nothing is hidden. Otherwise "
            + ("train for longer, or begin with a shorter gap." if s.memory == "hybrid" else advice)
        )
    back = getattr(s, "learning_length", None) or s.sequence_length
    if (
        run.plan.clone
        or back == "episode"
        or s.memory in ("none", "stack", "traces", "transformer")
    ):
        return found  # a clone had its own window; these memories need no longer gradient
    remedy = "Raise sequence_length" + (" and rollout_length." if agent.name == "ppo" else ".")
    if needed >= back:
        found["short_gradient"] = (
            f"The gradient is shorter than the gap: it goes back {back} steps, and the agent looks "
            f"back more than {needed}. So it learns only slowly what to keep. {remedy}"
        )
    elif not needed and longest > back:
        found["short_gradient"] = (
            f"The gradient may be shorter than the gap: it goes back {back} steps, and an episode "
            f"has up to {longest}. Anything older is kept only by luck. {remedy}"
        )
    return found
