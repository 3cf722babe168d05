"""The book's six studies. Anything not set here is the library's general default.

Every arm that `_arm` makes is tuned on three seeds, with a grid of rates that widens.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from rnnrl_lessons.envs.tasks import Corridor, Echo
from rnnrl_lessons.recipes import long_memory
from rnnrl_lessons.studies import measures, variants
from rnnrl_lessons.studies.arms import Arm, Contrast, Panel, Study

_RETURNS = ("return", "training_return")
_arm = partial(Arm, rates=(0.003, 0.01, 0.03), tuning_seeds=3, widenings=3)
# Gaps that would not matter: about a tenth of the way from a guess to the best return.
_MARGINS = {"cartpole": 50, "maze": 0.05, "pendulum": 100, "mountaincar": 10}


def _contrasts(task: str, *pairs: tuple[str, str]) -> tuple[Contrast, ...]:
    return tuple(Contrast(*pair, m, _MARGINS[task]) for pair in pairs for m in _RETURNS)


def _cut_to(arm: Arm, length: int) -> Arm:
    """The default rollout has 32 steps, so sequences of 32 are the arm itself."""
    return arm if length == 32 else arm.but(f"{arm.name}-seq{length}", sequence_length=length)


CARTPOLE = _arm("balance", "ppo", "rnnrl/CartPoleNoVel-v1", 40_960)
# Without the last action, since an agent could pass the cue along in its actions.
_BLIND = {"critic": "shared", "previous_action": False}

# Short windows, so that the first state matters. No window holds both the cue and the turn.
DRQN = _arm(
    "drqn-corridor",
    "drqn",
    "rnnrl/Corridor-v0",
    10_000,
    {"sequence_length": 10, "n_step": 1, "batch_size": 32, "warmup": 1000},
    episodes=100,
    measures=(measures.q_discrepancy,),
)
SAC = _arm(
    "sac-pendulum",
    "sac",
    "rnnrl/PendulumNoVel-v1",
    12_000,
    {"sequence_length": 6, "batch_size": 32, "critic": "shared", "gamma": 0.97, "tau": 0.1}
    | {"n_envs": 12, "update_every": 12, "warmup": 1000},
    measures=(measures.q_discrepancy,),
)


def _maze(name: str, length: int, steps: int) -> Arm:
    """An arm that also plays longer mazes. In a "gap", there is no walking to learn."""
    env, settings = (DRQN.env, _BLIND) if name == "gap" else ("rnnrl/TMaze-v0", {})
    arm = _arm(f"{name}{length}", "ppo", env, steps, settings, {"length": length})
    return replace(arm, episodes=100, measures=(measures.longer_mazes,))


def _start_state(pole: Arm, maze: Arm, maze_title: str) -> Study:
    tasks = {"cartpole": ("CartPoleNoVel", pole), "maze": (maze_title, maze)}
    panels = {}
    for task, (title, base) in tasks.items():
        arms, pairs = {}, []
        for length in (4, 16):
            stored, fresh, zeroed = (
                f"{length} steps, {way}" for way in ("stored", "refreshed", "zeroed")
            )
            arms[stored] = arm = _cut_to(base, length)
            arms[fresh] = replace(arm, name=f"{arm.name}-refreshed", algorithm=variants.Refreshing)
            arms[zeroed] = arm.but(f"{arm.name}-zero", start_state="zero")
            pairs += [(stored, zeroed), (fresh, stored)]
        panels[task] = Panel(f"PPO on {title}", _RETURNS, arms, _contrasts(task, *pairs))

    settings = {"rollout_length": 64, "sequence_length": 8}
    watched = Arm("drift", variants.Watched, CARTPOLE.env, 10_240, settings, episodes=2)
    drifts = {
        f"clip {clip}, rate {rate}": replace(
            watched.but(f"drift-clip{clip}-rate{rate}", clip_range=clip),
            rates=(rate,),
            measures=(measures.drift,),
        )
        for clip, rate in ((0.2, 1e-3), (0.05, 3e-3), (0.2, 3e-3), (0.8, 3e-3), (0.2, 1e-2))
    }
    slow, narrow, _, wide, fast = drifts
    contrasts = Contrast(fast, slow, "drift_6", 2), Contrast(wide, narrow, "drift_6", 2)
    shown = ("drift_1", "drift_6")
    panels["drift"] = Panel("Stored states on CartPoleNoVel", shown, drifts, contrasts)
    return Study(
        "Which first state should PPO's sequences have, and how stale does it get?", panels
    )


# No rollout is a whole number of episodes, or a change of environment would be a start too.
_SWINGING: dict[str, Any] = {"n_envs": 32, "rollout_length": 48, "epochs": 10, "minibatches": 4}
_SWINGING |= {"critic": "shared", "value_weight": 1, "head_sizes": (128, 128), "gamma": 0.97}
_SWINGING |= {"activation": "relu", "previous_action": False, "gae_lambda": 0.9}
_SWINGING |= {"entropy_weight": 0.002, "initial_std": 0.8, "noise_correlation": 0.8}
_CLIMBING: dict[str, Any] = {"rollout_length": 256, "epochs": 4, "minibatches": 4, "gamma": 0.999}
_CLIMBING |= {"previous_action": False, "normalize_advantages": True, "entropy_weight": 0}
_CLIMBING |= {"noise_correlation": 0.95}
_CAR, _LOWER = "rnnrl/MountainCarContinuousNoVel-v0", (0.001, 0.003, 0.01)


def _env_change(*bases: Arm) -> Study:
    panels = {}
    for task, base in zip(("cartpole", "pendulum", "mountaincar"), bases):
        tested = replace(base, measures=(measures.ratio_test,))
        arms = {
            label: replace(tested, name=f"{base.name}-flat-{label}", algorithm=agent)
            for label, agent in (
                ("stored", variants.FlattenAndPad),
                ("zeroed", variants.ZeroAtChange),
            )
        }
        title = f"PPO on {str(base.env).split('/')[1].split('-')[0]}"
        contrasts = _contrasts(task, ("stored", "zeroed"))
        panels[task] = Panel(title, (*_RETURNS, "clipped_at_once"), arms, contrasts)
    return Study("Where flattened data passes to another environment, zero the state?", panels)


def _critic(pole: Arm, maze: Arm) -> Study:
    panels = {}
    tasks = {"cartpole": ("CartPoleNoVel", pole), "maze": ("T-maze of 10", maze)}
    for task, (title, base) in tasks.items():
        arms = {
            "separate memory": base,
            "shared memory": base.but(f"{base.name}-shared", critic="shared"),
            "no memory": base.but(f"{base.name}-memoryless", critic="memoryless"),
            "separate, no last action": base.but(f"{base.name}-no-action", previous_action=False),
        }
        contrasts = _contrasts(task, *((label, "separate memory") for label in list(arms)[1:]))
        longer = ["return_4x"] if task == "maze" else []
        shown = (*_RETURNS, *longer, "cpu_seconds")
        panels[task] = Panel(f"PPO's critic on {title}", shown, arms, contrasts)
    seeing = _replayed(SAC, "stored", 4)
    blind = seeing.but("sac-pendulum-no-action", previous_action=False)
    arms = {"last action": seeing, "no last action": blind}
    contrasts = _contrasts("pendulum", ("last action", "no last action"))
    panels["sac"] = Panel("SAC on PendulumNoVel", _RETURNS, arms, contrasts)
    return Study("Does the critic need a memory, and should it see past actions?", panels)


def _replayed(arm: Arm, start_state: str, burn_in: int | str) -> Arm:
    return arm.but(f"{arm.name}-{start_state}-{burn_in}", start_state=start_state, burn_in=burn_in)


def _replay() -> Study:
    shown = (*_RETURNS, "q_discrepancy", "cpu_seconds")

    def five_ways(title: str, arm: Arm, task: str) -> Panel:
        arms = {
            "zeros": _replayed(arm, "zero", 0),
            "zeros, burn-in": _replayed(arm, "zero", 4),
            "stored": _replayed(arm, "stored", 0),
            "stored, burn-in": _replayed(arm, "stored", 4),
            "from the start": _replayed(arm, "zero", "episode"),
        }
        pairs = (("stored, burn-in", label) for label in arms if label != "stored, burn-in")
        return Panel(title, shown, arms, _contrasts(task, *pairs))

    lengths = {f"burn-in {k}": _replayed(DRQN, "zero", k) for k in (0, 2, 4, 8, 12)}
    contrasts = _contrasts("maze", ("burn-in 4", "burn-in 2"))
    panels = {
        "drqn": five_ways("DRQN on Corridor: windows of 10, burn-in 4", DRQN, "maze"),
        "sac": five_ways("SAC on PendulumNoVel: windows of 6, burn-in 4", SAC, "pendulum"),
        "burn-in": Panel("DRQN on Corridor: burn-in from zeros", shown, lengths, contrasts),
    }
    return Study("How should replay find a window's first state?", panels)


def _length(title: str, mazes: list[Arm]) -> Study:
    arms: dict[str, Arm] = {}
    pairs, cuts = [], (4, 16, 32)
    for maze in mazes:
        labels = [f"maze {maze.env_kwargs['length']}, sequences of {cut}" for cut in cuts]
        arms |= {label: _cut_to(maze, cut) for label, cut in zip(labels, cuts)}
        pairs.append((labels[-1], labels[0]))
    panels = {
        "trained": Panel(title, _RETURNS, arms, _contrasts("maze", *pairs)),
        "longer": Panel("The same agents in longer mazes", ("return_2x", "return_4x"), arms),
    }
    return Study("How long must a training sequence be, and does it limit the memory?", panels)


_BUDGETS = {  # for a task and a gap: the steps, and the numbers in each RNN's state
    ("fact", 5): (4_000, 64),
    ("fact", 50): (20_000, 64),
    ("fact", 200): (50_000, 64),
    ("stream", 5): (40_000, 64),
    ("stream", 50): (100_000, 128),
}


def _equal_budgets(task: str, gap: int) -> Panel:
    """`long_memory`'s settings for the task. A stack or a transformer just reaches the gap."""
    (steps, state), arms = _BUDGETS[task, gap], {}
    title, env = ("A stream: Echo", Echo) if task == "stream" else ("One fact: Corridor", Corridor)
    common = long_memory(
        gap, "lru" if task == "stream" else "lstm", frames=gap + 1, context=gap + 1
    )
    common.pop("learning_rate", None)
    base = Arm(
        task, "ppo", env, steps, common, {"length": gap}, (0.003, 0.01, 0.03), 50, widenings=1
    )
    units = {"GRU": state, "LSTM": state // 2, "LRU": state // 2, "hybrid": round(state / 5)}
    for label in ("stack", "GRU", "LSTM", "transformer", "LRU", "hybrid"):
        arms[label] = base.but(
            f"equal-{task}{gap}-{label.lower()}",
            memory=label.lower(),
            hidden_size=units.get(label, 32),
            memory_learning_rate=6e-4 if label == "LRU" else None,
        )
    contrasts = [Contrast(x, "LSTM", m, 0.05) for x in arms if x != "LSTM" for m in _RETURNS]
    return Panel(f"{title} of {gap}", (*_RETURNS, "cpu_seconds"), arms, tuple(contrasts))


STUDIES = {
    "start-state": _start_state(
        _arm("pole", "ppo", CARTPOLE.env, 32_768, {"critic": "shared"}),
        _arm("corridor10", "ppo", DRQN.env, 14_336, _BLIND, {"length": 10}, episodes=100),
        "a corridor of 10",
    ),
    "env-change": _env_change(
        replace(CARTPOLE, steps=32_768),
        _arm("swing", "ppo", SAC.env, 49_152, _SWINGING, rates=_LOWER),
        _arm("climb", "ppo", _CAR, 40_960, _CLIMBING, rates=_LOWER, episodes=10),
    ),
    "critic": _critic(CARTPOLE, _maze("walk", 10, 40_960)),
    "replay": _replay(),
    "length": _length("PPO on Corridor", [_maze("gap", n, 2048 * n) for n in (5, 10, 20)]),
    "memory": Study(
        "Which memory learns to hold a fact, or a stream, and at what cost?",
        {f"{task}-{gap}": _equal_budgets(task, gap) for task, gap in _BUDGETS},
    ),
}
