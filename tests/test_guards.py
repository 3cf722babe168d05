"""What training refuses, warns of, or puts up with."""

import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from toys import TINY, Clock, Sampled, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons import evaluation
from rnnrl_lessons.agents import PPO
from rnnrl_lessons.memories import make_memory
from rnnrl_lessons.runs import Plan, Run, progress
from rnnrl_lessons.support import sizes
from rnnrl_lessons.support.seeding import seeded


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.dropout(x, 1e-6),
        lambda x: x + np.random.normal(),
        lambda x: x - x.mean(0),
    ],
)
def test_randomness_is_found_by_behaviour(function):
    with pytest.raises(ValueError, match="random, or depends on the rest of the batch"):
        make_agent(PPO, Clock, encoder=lambda space: Applying(function))


def test_dropout_that_is_switched_off_is_accepted():
    assert make_agent(PPO, Clock, encoder=lambda space: nn.Dropout().eval()).trunks["actor"].encoder


class OwnFirstState(nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.gru = nn.GRU(input_size, hidden_size)
        self.first = nn.Parameter(torch.zeros(1, 1, hidden_size))

    def forward(self, inputs, state=None):
        return self.gru(
            inputs, self.first.repeat(1, inputs.shape[1], 1) if state is None else state
        )


def test_a_learned_first_state_gets_a_warning_though_it_begins_at_zero():
    with pytest.warns(UserWarning, match="first state of its own"):
        make_memory(OwnFirstState, 2, 3)


def test_a_warmup_that_outlasts_the_run_gets_a_warning():
    with pytest.warns(UserWarning, match="warmup=1000.*nothing will be learned"):
        rl.train("drqn", Clock, 16)


def test_training_beside_another_thread_gets_a_warning():
    inside, done = threading.Event(), threading.Event()

    def other():
        with seeded(0, torch.device("cpu")):
            inside.set()
            done.wait()

    (thread := threading.Thread(target=other)).start()
    try:
        inside.wait()
        with pytest.warns(UserWarning, match="seeds will not repeat"):
            rl.train("ppo", Clock, 2, **TINY)
    finally:
        done.set()
        thread.join()


class Wide(rl.memories.NoMemory):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size)
        self.state_size = 10**6


@pytest.mark.parametrize(
    ("algorithm", "shape", "settings", "named"),
    [
        ("ppo", (400, 600, 3), {}, "n_envs or rollout_length"),
        ("ppo", (4,), {"memory": "transformer", "context": 100_000}, "context"),
        ("ppo", (4,), {"hidden_size": 1_000_000}, "hidden_size"),
        ("ppo", (4,), {"head_sizes": (10**5, 10**5)}, "head_sizes"),
        ("ppo", (4,), {"memory": "stack", "frames": 10**6}, "frames"),
        ("drqn", (4,), {"buffer_size": 3e7}, "buffer_size"),
        ("drqn", (4,), {"batch_size": 10**7}, "batch_size"),
        ("drqn", (4,), {"burn_in": 90_000, "batch_size": 4096, "n_envs": 1}, "burn_in"),
        ("ppo", (4,), {"memory": "lru", "hidden_size": 10**8}, "hidden_size"),
        ("ppo", (4,), {"memory": Wide}, "n_envs or rollout_length"),
    ],
)
def test_what_cannot_fit_is_refused(tmp_path, monkeypatch, algorithm, shape, settings, named):
    def env():
        return Sampled(gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(2))

    monkeypatch.setattr(sizes.psutil, "virtual_memory", lambda: SimpleNamespace(available=3e9))
    with pytest.raises(ValueError, match=f"3.0 GB of memory is free. Lower .*{named}"):
        rl.train(algorithm, env, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_rollout_that_cannot_fit_is_refused_before_any_network_is_built(monkeypatch):
    monkeypatch.setattr(sizes.psutil, "virtual_memory", lambda: SimpleNamespace(available=20e9))
    monkeypatch.setattr(PPO, "build", None)
    with pytest.raises(ValueError, match="a rollout.*Lower frames"):
        rl.train("ppo", "CartPole-v1", memory="stack", frames=10**6)
    with pytest.raises(ValueError, match="layers must be a whole number from 1 to 1000"):
        rl.train("ppo", "CartPole-v1", layers=10**6)


def test_a_longer_total_is_checked_like_a_new_run(tmp_path):
    rl.train("ppo", "CartPole-v1", 8, out=tmp_path, **TINY | {"rollout_length": 10**12})
    with pytest.raises(ValueError, match="Lower .*rollout_length"):
        rl.resume(tmp_path, steps=10**12)
    assert rl.resume(tmp_path).plan.steps == 8


@pytest.mark.parametrize(("limit", "fits"), [("max\n", True), ("1000\n", False)])
def test_a_containers_limit_counts(tmp_path, monkeypatch, limit, fits):
    (file := tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(sizes, "_CONTAINER_LIMITS", [file])
    with nullcontext() if fits else pytest.raises(ValueError, match="Lower size"):
        sizes.require_ram({("a test", "size"): 10**6})


def test_the_transformers_arithmetic_grows_linearly():
    memory, counts = make_memory("transformer", 2, 8, context=32), []
    for T in (128, 1280):
        with FlopCounterMode(display=False) as counter:
            memory(torch.ones(T, 1, 2), torch.zeros(1, memory.state_size), torch.zeros(T, 1) > 0)
        counts.append(counter.get_total_flops())
    assert counts[1] == 10 * counts[0]


def test_a_long_episode_does_not_end_a_run_that_evaluates(monkeypatch):
    asked = {}
    monkeypatch.setattr(
        evaluation, "evaluate", lambda *_, **given: asked.update(given) or np.ones(1)
    )
    run = Run(None, Plan())
    for length, limit in ((5, 100_000), (300_000, 600_000)):
        run.history["length"].append(length)
        evaluation.score_of_run(run, Clock, {}, 1, 0)
        assert (asked["max_steps"], asked["cut_short"]) == (limit, True)


def test_an_endless_episode_can_be_cut_short():
    with pytest.warns(UserWarning, match="first 4 steps"):
        returns = rl.evaluate(make_agent(PPO, Clock), Clock((9,)), 1, max_steps=4, cut_short=True)
    assert returns.tolist() == [10]


def test_a_rule_is_scored_on_the_episodes_that_an_agent_gets():
    class Remembering:
        def reset(self):
            self.cue = 0

        def act(self, observation, info):
            self.cue += observation[0]
            return int(self.cue > 0) + len(info)

    task, agent = "rnnrl/Corridor-v0", make_agent(PPO, lambda: gym.make("rnnrl/Corridor-v0"))
    assert rl.evaluate(Remembering(), task, 30).tolist() == [1] * 30
    agent.policy_head[-1].bias.data[0] = 99
    always = rl.evaluate(lambda observation: 0, task, 30)
    assert np.array_equal(always, rl.evaluate(agent, task, 30)) and 0 < always.mean() < 1
    with pytest.raises(TypeError, match=r"pass rl.load\(path\)"):
        rl.evaluate("runs/x", task)


@pytest.mark.parametrize(
    ("algorithm", "theirs", "ours"),
    [
        ("ppo", "ent_coef", "entropy_weight"),
        ("sac", "ent_coef", "temperature"),
        ("ppo", "n_steps", "rollout_length"),
        ("drqn", "learning_starts", "warmup"),
        ("ppo", "total_timesteps", "steps"),
    ],
)
def test_other_libraries_names_suggest_ours(algorithm, theirs, ours):
    with pytest.raises(ValueError, match=f"Did you mean '{ours}'"):
        rl.train(algorithm, Clock, **{theirs: 1})


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_unroll_under_autocast_does_as_the_module_does(kind):
    torch.manual_seed(0)
    rnn, starts = kind(3, 4), torch.tensor([[False], [False], [True], [False]])
    # Not every CPU has oneDNN's LSTM in bfloat16.
    with torch.backends.mkldnn.flags(enabled=False), torch.autocast("cpu", torch.bfloat16):
        inputs = nn.Linear(2, 3)(torch.randn(4, 1, 2))
        expected = torch.cat([rnn(part)[0] for part in inputs.split(2)])
        torch.testing.assert_close(rl.unroll(rnn, inputs, None, starts)[0], expected)


def test_device_follows_the_weights():
    agent = make_agent(PPO, Clock).to("meta")
    assert agent.device.type == "meta"
    assert agent.to_empty(device="cpu").device.type == "cpu"


def test_without_a_terminal_progress_comes_in_lines(capsys, monkeypatch):
    rl.train("ppo", Clock, 12, eval_every=6, eval_episodes=1, progress=False, **TINY)
    assert capsys.readouterr() == ("", "")
    rl.train("ppo", Clock, 12, eval_every=6, eval_episodes=1, **TINY)
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("step 12 of 12, ") and last.endswith("return 6, evaluation 6")
    monkeypatch.setattr(progress, "_FEWEST_SECONDS", 0)
    rl.train("ppo", Clock, 40, callback=lambda run: time.sleep(0.02), **TINY)
    assert len(capsys.readouterr().err.splitlines()) == 10
