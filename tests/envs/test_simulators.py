"""Other people's simulators: their seeds, their ways of resetting, and their own scores."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from toys import TINY, Clock, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons.agents import PPO
from rnnrl_lessons.collecting import Collector

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|seeds are fixed|precision lowered)")
NEXT, SAME, DISABLED = AutoresetMode
SMALL = {key: value for key, value in TINY.items() if key != "n_envs"}


class Foreign(VectorEnv):
    """Clocks of 2 and 3 steps, in a vector that is not one of Gymnasium's and declares nothing."""

    def __init__(self, mode, **metadata):
        makers = [lambda n=n: Clock((n,), time_limit=True) for n in (2, 3)]
        self.inner, self.num_envs, self.metadata = (
            SyncVectorEnv(makers, autoreset_mode=mode),
            2,
            metadata,
        )
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space

    def reset(self, **options):
        return self.inner.reset(**options)

    def step(self, actions):
        return self.inner.step(actions)


def test_every_seed_fits_a_c_int_with_room_for_each_column():
    seeds = []

    class Noting(Clock):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed or 0)
            return super().reset(seed=seed)

    rl.train("ppo", Noting, 16, eval_every=16, critic_first=0)
    rl.imitate("ppo", Noting, 16, teacher=lambda seen, info: 0, updates=10)
    assert len(set(seeds)) > 40 and max(seeds) + 10**6 < 2**31


def test_a_vector_that_declares_no_mode_is_refused_with_the_line_that_declares_it():
    env = Foreign(SAME)
    for use in (lambda: rl.train("ppo", env, 9), lambda: rl.evaluate(lambda seen: [0, 0], env)):
        with pytest.raises(ValueError, match="envs.metadata = {'autoreset_mode'"):
            use()
    env.metadata = {"autoreset_mode": SAME}
    assert rl.train("ppo", env, 12).history["length"] == [2, 3, 2, 2, 3] and not env.closed


@pytest.mark.parametrize("where", ["metadata", "autoreset_mode"])
def test_the_outermost_declaration_counts(where):
    class Resetting(VectorWrapper):
        def step(self, actions):
            seen, rewards, terminated, truncated, _ = self.env.step(actions)
            fresh = self.env.reset()[0] if terminated.all() else seen
            return fresh, rewards, terminated, truncated, {"final_obs": seen}

    env = Resetting(SyncVectorEnv([Clock]))
    setattr(env, where, {"autoreset_mode": SAME} if where == "metadata" else SAME)
    assert rl.train("ppo", env, 9).history["return"] == [6, 6, 6]


def test_a_false_step_ends_no_episode_even_if_it_is_flagged():
    class Lingering(Foreign):
        last = False

        def step(self, actions):
            seen, rewards, _, truncated, info = super().step(actions)
            flags, self.last = truncated | self.last, truncated
            return seen, rewards, flags, flags, info

    run = rl.train("ppo", Lingering(NEXT, autoreset_mode=NEXT), 12)
    assert run.history["length"] == [2, 3, 2, 3, 2]


@pytest.mark.parametrize("foreign", [False, True])
def test_no_rule_is_shown_a_final_observation(foreign):
    class Rule:
        def __init__(self):
            self.episodes = []

        def reset(self, which):
            self.episodes += [[]] * int(which[0])

        def act(self, seen):
            self.episodes[-1].append(seen[0, 0])
            return np.zeros(2, int)

    def env():
        made = Foreign(NEXT, autoreset_mode=NEXT)
        return made if foreign else made.inner

    rl.evaluate(played := Rule(), env, 4)
    rl.imitate("ppo", env, 100, teacher=(teaching := Rule()), updates=10, eval_episodes=0)
    for episodes in (played.episodes, teaching.episodes):
        assert episodes[0] == ([0, 1, 1] if foreign else [0, 1])  # a false step repeats the last
        assert len(episodes) > 1 and {each[0] for each in episodes} == {0}


def test_on_a_vector_too_every_rule_meets_the_same_first_observations():
    def firsts(action):
        seen = []

        def rule(observations, reward):
            seen.extend([observations] * (reward is None))
            return np.full(2, action)

        rl.evaluate(rule, gym.make_vec("CartPole-v1", 2, "vector_entry_point"), 6)
        return np.array(seen)

    assert len(np.unique(firsts(0))) == 24 and (firsts(0) == firsts(1)).all()


class Lives(gym.Wrapper):
    """Ends an episode after every two steps, while the game goes on."""

    over = True

    def step(self, action):
        self.seen, reward, self.over, truncated, info = self.env.step(action)
        return self.seen, reward, self.over or self.seen[0] % 2 == 0, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (self.seen, {})


def game():
    return Clock((5,))  # it pays 1 + 2 + 3 + 4 + 5


def recorded():
    return wrappers.RecordEpisodeStatistics(game())


def monitored():
    from stable_baselines3.common.monitor import Monitor

    return Monitor(game())


SINGLES = {
    "clipped": lambda: wrappers.TransformReward(recorded(), np.sign),
    "lives": lambda: Lives(wrappers.TransformReward(recorded(), np.sign)),
    "another key": lambda: Lives(wrappers.RecordEpisodeStatistics(game(), stats_key="game")),
    "monitor": lambda: Lives(monitored()),
    "no recorder": lambda: wrappers.NormalizeReward(wrappers.ClipReward(game(), -1, 1)),
}


@pytest.mark.parametrize("mode", [None, "processes", NEXT, SAME, DISABLED])
@pytest.mark.parametrize("kind", SINGLES)
def test_the_score_is_the_games_own(kind, mode):
    def vector():
        return SyncVectorEnv([SINGLES[kind]] * 2, autoreset_mode=mode)

    env = vector if isinstance(mode, AutoresetMode) else SINGLES[kind]
    options = {"eval_every": 20, "eval_episodes": 3, "subprocesses": mode == "processes"}
    run = rl.train("ppo", env, 20, **options, **TINY)
    assert (run.history["return"], run.history["length"]) == ([15] * 4, [5] * 4)
    assert run.evaluations["return"] == [15]


@pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
def test_the_score_is_the_games_own_under_a_vectors_wrappers(mode):
    inner = SyncVectorEnv([game, Clock], autoreset_mode=mode)
    run = rl.train("ppo", wrappers.vector.ClipReward(inner, -1, 1), 24, **SMALL)
    assert set(run.history["return"]) == {15, 6}


def test_a_recorder_in_another_process_is_found():
    env = AsyncVectorEnv([SINGLES["lives"]])
    assert rl.evaluate(lambda seen: [0], env, 2).tolist() == [15, 15]
    env.close()


def test_the_games_that_a_wrapper_joins_are_summed():
    def env():
        return rl.envs.Trials(SINGLES["clipped"](), episodes=2)

    assert rl.evaluate(lambda seen: 0, env, 2).tolist() == [30, 30]


def test_a_recorder_that_never_sees_an_ending_is_named():
    class Short(gym.Wrapper):
        def step(self, action):
            seen, reward, *_ = self.env.step(action)
            return seen, reward, True, False, {}

    with pytest.raises(ValueError, match="Put RecordEpisodeStatistics outside"):
        rl.evaluate(lambda seen: 0, Short(recorded()), 1)


def test_envpools_atari_is_scored_by_whole_games_and_true_rewards():
    envpool = pytest.importorskip("envpool")

    def scores(**aids):
        env = envpool.make("SpaceInvaders-v5", "gymnasium", num_envs=1, num_threads=1, **aids)
        return rl.evaluate(lambda seen: np.ones(1, int), env, 1)

    assert scores(reward_clip=True) == scores() > 100 < scores(reward_clip=True, episodic_life=True)


@pytest.mark.parametrize(
    "env",
    [
        lambda: wrappers.NormalizeObservation(Clock()),
        lambda: SyncVectorEnv([lambda: wrappers.NormalizeObservation(Clock())]),
        lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Clock])),
    ],
)
def test_statistics_that_live_in_a_wrapper_are_refused(env):
    with pytest.raises(ValueError, match="the agent normalises by itself"):
        rl.train("ppo", env, 9)
    with pytest.raises(ValueError, match="the agent normalises by itself"):
        rl.evaluate(make_agent(PPO, Clock), env, 1)


def test_statistics_that_are_frozen_are_a_fixed_part_of_the_task():
    env = wrappers.NormalizeObservation(Clock())
    env.update_running_mean = False
    assert rl.evaluate(make_agent(PPO, Clock), env, 1) == 6


def test_final_observations_may_come_as_maniskill_gives_them():
    class Tensors(Foreign):
        def step(self, actions):
            seen, *rest, info = super().step(actions.numpy())
            rows = zip(info.get("final_obs", [None] * 2), seen)
            finals = torch.tensor(np.stack([new if old is None else old for old, new in rows]))
            info = {"final_observation": finals, "final_info": {"episode": {"return": finals}}}
            return *map(torch.tensor, (seen, *rest)), info

        def reset(self, **options):
            return torch.tensor(super().reset(**options)[0]), {}

    collector = Collector(make_agent(PPO, Clock), Tensors(SAME, autoreset_mode=SAME))
    times = [collector.step().next_observations[:, 0].tolist() for _ in range(4)]
    assert times == [[1, 1], [2, 2], [1, 3], [2, 1]]


def test_a_batch_that_poses_as_one_environment_is_refused_before_a_second_is_built():
    built = []

    class Isaac(Clock):
        is_vector_env, num_envs = True, 4096

    with pytest.raises(TypeError, match="batch of 4096, but is no gymnasium.vector.VectorEnv"):
        rl.train("ppo", lambda: built.append(1) or Isaac(), 9, eval_every=9)
    assert built == [1]


@pytest.mark.parametrize(("columns", "minibatches"), [(24, 6), (2, 1), (64, 16)])
def test_the_recipe_suits_a_vector_of_any_width(columns, minibatches):
    s = rl.train("ppo", SyncVectorEnv([Clock] * columns), 9, **rl.recipe()).agent.settings
    assert (s.n_envs, s.rollout_length, s.minibatches) == (columns, 128, minibatches)
