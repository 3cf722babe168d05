"""The benchmarks are their simulators' own tasks, with what the papers hide hidden."""

import sys

import gymnasium as gym
import numpy as np
import pytest

from rnnrl_lessons.envs.robots import QuickStep


def play(env, steps, seed=0):
    env.action_space.seed(seed)
    seen, rewards = [env.reset(seed=seed)[0]], []
    for _ in range(steps):
        observation, reward, *ended, _ = env.step(env.action_space.sample())
        seen.append(observation)
        rewards.append(reward)
        if any(ended):
            break
    assert all(observation in env.observation_space for observation in seen)
    return np.array(seen), rewards


def test_pong_blanks_half_its_frames_and_changes_nothing_else():
    seen, rewards = play(gym.make("rnnrl/FlickeringPong-v0"), 300)
    whole, same_rewards = play(gym.make("rnnrl/FlickeringPong-v0", blank=0), 300)
    shown = seen.any((1, 2, 3))
    assert 0.4 < shown.mean() < 0.6 and whole.any((1, 2, 3)).all()
    assert 0.4 < (shown[1:] == shown[:-1]).mean() < 0.6  # each frame is drawn by itself
    assert (seen[shown] == whole[shown]).all() and rewards == same_rewards and any(rewards)
    assert (play(gym.make("rnnrl/FlickeringPong-v0"), 300)[0] == seen).all()


def test_the_maze_hides_the_answer_from_a_policy_with_only_the_last_action():
    """At the junction, turn to a side. The view is the same whether that side pays or not."""
    env, paid = gym.make("rnnrl/MemoryS9-v0"), {}
    for seed in range(40):
        env.reset(seed=seed)
        while env.unwrapped.agent_pos[0] < 7:
            at_the_junction = env.step(2)[0]
        turned = env.step(0)[0]
        _, reward, terminated, _, _ = env.step(2)
        assert terminated
        paid.setdefault((at_the_junction.tobytes(), turned.tobytes()), set()).add(reward > 0)
    assert list(paid.values()) == [{True, False}] * 2


@pytest.mark.parametrize(("name", "joints", "feet"), [("Hopper", 3, 1), ("Cheetah", 6, 6)])
def test_a_robots_two_halves_make_up_its_senses(name, joints, feet):
    pytest.importorskip("pybullet_envs_gymnasium")
    whole, rewards = play(gym.make(f"{name.replace('Ch', 'HalfCh')}BulletEnv-v0"), 8)
    positions, same_rewards = play(gym.make(f"rnnrl/{name}P-v0"), 8)
    velocities, _ = play(gym.make(f"rnnrl/{name}V-v0"), 8)
    speeds = [3, 4, 5, *(9 + 2 * joint for joint in range(joints))]
    assert positions.shape[1] == 5 + joints + feet
    np.testing.assert_allclose(same_rewards, rewards, atol=1e-5)
    np.testing.assert_array_equal(velocities, whole[:, speeds])
    np.testing.assert_array_equal(positions, np.delete(whole, speeds, axis=1))


@pytest.mark.parametrize("name", ["Hopper", "HalfCheetah", "Walker2D"])
def test_the_quick_step_is_the_packages_own(name):
    robots = pytest.importorskip("pybullet_envs_gymnasium.gym_locomotion_envs")
    theirs, ours = (getattr(robots, f"{name}BulletEnv")() for _ in range(2))
    quick, falls = QuickStep(ours), 0
    theirs.reset(seed=0), quick.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-1.2, 1.2, (600, *ours.action_space.shape)):
        (seen, reward, *rest), (same, same_reward, *same_rest) = (
            env.step(action.astype(np.float32)) for env in (theirs, quick)
        )
        np.testing.assert_allclose([*same, same_reward], [*seen, reward], atol=1e-5)
        assert same_rest == rest and np.allclose(*(x.robot.body_real_xyz for x in (ours, theirs)))
        if rest[0]:
            falls += 1
            theirs.reset(), quick.reset()
    assert (falls > 5) == (name != "HalfCheetah")
    with pytest.raises(ValueError, match="finite numbers"):
        quick.step(action * np.nan)


def test_a_robot_can_be_filmed_after_another_was_closed():
    pytest.importorskip("pybullet_envs_gymnasium")
    first, second = (gym.make("rnnrl/HopperP-v0", render_mode="rgb_array") for _ in range(2))
    first.reset(), second.reset(), first.close()
    assert second.render().std() > 10


@pytest.mark.parametrize(
    ("task", "module", "package"),
    [
        ("FlickeringPong", "ale_py", "ale-py"),
        ("MemoryS9", "minigrid", "minigrid"),
        ("HopperV", "pybullet_envs_gymnasium.gym_locomotion_envs", "pybullet-envs-gymnasium"),
    ],
)
def test_a_missing_simulator_says_what_to_install(monkeypatch, task, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {package}`"):
        gym.make(f"rnnrl/{task}-v0")
