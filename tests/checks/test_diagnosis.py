"""Each finding, on a run that has that trouble and on one that does not."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import BOX, TINY, Clock, Sampled

import rnnrl_lessons as rl
from rnnrl_lessons.checks.diagnosis import _LastSteps
from rnnrl_lessons.envs.tasks import Corridor
from rnnrl_lessons.memories import make_memory
from rnnrl_lessons.runs.progress import never_moved

CORRIDOR = "rnnrl/Corridor-v0"


def trained(length=3, steps=8000, env=CORRIDOR, **settings):
    settings = {"previous_action": False, "progress": False} | settings
    return rl.train("ppo", env, steps, env_kwargs={"length": length}, **settings)


@functools.cache
def healthy():
    return trained()


def test_a_healthy_run_has_no_finding_and_needs_exactly_its_gap():
    report = rl.diagnose(healthy(), episodes=100)
    assert report.findings == {} and "Nothing stands out" in str(report)
    assert list(report.reach) == [1, 2, 4] and report.reach[4] == 1
    assert report.reach[1] == report.reach[2] == pytest.approx(0.5, abs=0.15)
    assert report.errors[4] == 0 and report.errors[1] == pytest.approx(0.05, abs=0.005)
    assert report.figure().axes[0].lines[0].get_ydata().tolist() == [*report.reach.values()]


def test_too_few_episodes():
    assert "made only 16" in rl.diagnose(trained(steps=64)).findings["few_episodes"]


def test_a_reward_that_was_never_seen():
    def unpaid(length):
        return gym.wrappers.TransformReward(Corridor(length), lambda reward: -1.0)

    findings = rl.diagnose(trained(steps=1024, env=unpaid), unpaid).findings
    assert "256 of 256 episodes returned -4" in findings["no_reward"]
    assert "few_episodes" not in findings


def test_a_memory_that_is_not_used_and_a_gradient_that_may_be_too_short():
    short, long = (
        rl.diagnose(trained(20, 512, learning_rate=0, sequence_length=length)).findings
        for length in (20, 21)
    )
    assert "unused_memory" in short.keys() & long.keys()
    assert "goes back 20 steps, and an episode has up to 21" in short["short_gradient"]
    assert "short_gradient" not in long


def test_a_gradient_that_is_shorter_than_what_the_agent_uses():
    run = trained(steps=16, init=healthy(), learning_rate=0, sequence_length=2)
    assert rl.diagnose(run).findings == {}  # it earns the best that was ever seen
    run.record("history", {"return": 2, "length": 4})
    findings = rl.diagnose(run).findings
    assert "looks back more than 2" in findings["short_gradient"]
    assert "unused_memory" not in findings


def test_a_policy_that_stopped_exploring():
    def findings(**settings):
        return rl.diagnose(trained(steps=4096, memory="none", **settings)).findings

    hasty = {"learning_rate": 0.3, "entropy_weight": 0, "normalize_advantages": True}
    assert "stopped_exploring" in findings(**hasty)
    assert "stopped_exploring" not in findings()


def test_a_policy_that_is_sure_because_it_is_right_has_not_stopped_exploring():
    class Easy(Corridor):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, float(action), *rest

    run = trained(1, env=Easy, memory="none", entropy_weight=0, normalize_advantages=True)
    entropy = [v for _, name, v in zip(*run.diagnostics.values()) if name == "entropy"]
    assert entropy[-1] < 0.05 and "stopped_exploring" not in rl.diagnose(run, Easy).findings

    returns = run.history["return"]
    returns[:] = [2.0 * (n > 0.85 * len(returns)) for n in range(len(returns))]  # learned late
    assert "stopped_exploring" not in rl.diagnose(run, Easy).findings


@pytest.mark.parametrize(
    "kind", ["lstm", "lru", "hybrid", "traces", "stack", "transformer", "none"]
)
@pytest.mark.parametrize("k", [1, 3])
def test_a_cut_history_equals_the_last_steps_replayed_alone(kind, k):
    torch.manual_seed(0)
    memory, inputs = make_memory(kind, 2, 4), torch.randn(8, 2, 2)
    cut, starts = _LastSteps(memory, k, 2), torch.zeros(8, 2, dtype=torch.bool)
    starts[0] = starts[5, 1] = True
    state, fresh = torch.zeros(2, cut.state_size), torch.zeros(1, memory.state_size)
    for t in range(8):
        features, state = cut(inputs[t : t + 1], state, starts[t : t + 1])
        for column in range(2):
            since = max(t + 1 - k, int(starts[: t + 1, column].nonzero().max()))
            steps = inputs[since : t + 1, column, None]
            alone, _ = memory(steps, fresh, torch.zeros(len(steps), 1, dtype=torch.bool))
            torch.testing.assert_close(features[0, column], alone[-1, 0])


@pytest.mark.parametrize("algorithm", ["ppo", "drqn", "sac", "td3"])
def test_every_agent_trains_the_hybrid_and_is_left_as_it_was_by_a_diagnosis(algorithm):
    actions = gym.spaces.Discrete(2) if algorithm == "drqn" else BOX
    env = functools.partial(Clock, (3, 6), action_space=actions)
    small = TINY if algorithm == "ppo" else {"n_envs": 2, "hidden_size": 4, "warmup": 40}
    before, run = (
        rl.train(algorithm, env, 100, memory="hybrid", learning_rate=rate, **small)
        for rate in (0, 0.01)
    )
    trunk, old = run.agent.trunks["actor"], before.agent.trunks["actor"].state_dict()
    still = {name for name, value in trunk.state_dict().items() if torch.equal(value, old[name])}
    assert still == {"memory.lru.log_rates", "memory.lru.angles"}
    assert rl.diagnose(run, env, 30).reach.keys() == {1, 2, 4, 6}
    assert run.agent.trunks["actor"] is trunk and not trunk._forward_pre_hooks


def test_pictures_and_vectors_are_diagnosed():
    picture = functools.partial(Sampled, gym.spaces.Box(0, 255, (8, 8, 1), np.uint8), BOX)
    assert len(rl.diagnose(rl.train("ppo", picture, 16, **TINY), picture, 10).reach) > 2
    vector = gym.vector.SyncVectorEnv([lambda: Corridor(3)] * 4)
    report = rl.diagnose(healthy(), vector, 100)
    assert report.reach[max(report.reach)] == 1 and report.reach[2] < 0.7


def test_a_best_agent_has_no_logs_to_find_fault_with(tmp_path):
    trained(steps=64, out=tmp_path, eval_every=64, learning_rate=0)
    assert "few_episodes" in rl.diagnose(tmp_path).findings
    assert "few_episodes" not in rl.diagnose(tmp_path / "best.pt").findings


def test_a_clone_is_not_judged_by_the_settings_of_ppo():
    logs = [{"observations": np.zeros((3, 2)), "actions": [0] * 3}]
    env = functools.partial(Clock, (40,))
    clone = rl.imitate("ppo", env, episodes=logs, updates=10, eval_episodes=0)
    assert rl.diagnose(clone, env, 2).findings.keys() == {"unused_memory"}


def test_few_allowed_actions_are_not_a_loss_of_randomness():
    class Narrow(gym.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"legal": np.arange(50) < 2}

        def step(self, action):
            return *self.env.step(action)[:4], {"legal": np.arange(50) < 1}

    def env():
        return Narrow(Clock((3, 4), action_space=gym.spaces.Discrete(50)))

    run = rl.train("ppo", env, 1024, learning_rate=0, action_mask="legal")
    assert "stopped_exploring" not in rl.diagnose(run, env, 10).findings


@pytest.mark.parametrize(("shrunk", "found"), [(0.08, True), (0.12, False)])
def test_a_gaussian_has_stopped_exploring_at_a_tenth_of_its_widest_spread(shrunk, found):
    env = functools.partial(Clock, (3, 4), action_space=gym.spaces.Box(-1, 1, (2,)))
    run = rl.train("ppo", env, 512, learning_rate=0)
    for spread in (5, 5 * shrunk):
        run.record("diagnostics", {"name": "entropy", "value": 2 * (1.42 + np.log(spread))})
    assert ("stopped_exploring" in rl.diagnose(run, env, 10).findings) == found


def test_an_agent_that_always_takes_the_same_side_is_told_so():
    run = trained(steps=16, learning_rate=0)
    with torch.no_grad():
        run.agent.policy_head[-1].bias[0] = 9
    assert "acts alike in all 50" in rl.diagnose(run).findings["same_actions"]


def test_the_recipe_is_not_recommended_to_a_run_that_used_it():
    plain, recipe = (str(rl.diagnose(trained(steps=16, **s))) for s in ({}, rl.recipe()))
    assert "recipe" in plain and "recipe" not in recipe


def test_an_agent_alone_is_refused():
    with pytest.raises(ValueError, match="Give it the run"):
        rl.diagnose(healthy().agent, CORRIDOR)


@pytest.mark.parametrize(
    ("rate", "progress", "told"), [(0, None, 1), (0, False, 0), (3e-3, None, 0)]
)
def test_a_run_whose_return_never_rose_points_to_diagnose(capsys, rate, progress, told):
    trained(steps=6000, learning_rate=rate, progress=progress)
    assert "".join(capsys.readouterr().err.splitlines()[-1:]).count("rl.diagnose") == told


def test_a_rise_is_seen_even_if_it_was_over_at_once():
    noise = np.random.default_rng(0).normal(size=50_000)
    assert never_moved(noise) and never_moved(np.full(60, 0.1)) and not never_moved(noise[:20])
    assert not never_moved(noise - 3 * (np.arange(50_000) < 40))
