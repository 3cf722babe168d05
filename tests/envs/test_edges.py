"""Environments that are a little off: each gives the right value, or a clear refusal."""

import os
import random
import subprocess
import sys
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import TINY, Clock, Sampled, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons.agents import DRQN, PPO
from rnnrl_lessons.collecting import Collector
from rnnrl_lessons.envs.spaces import Observations
from rnnrl_lessons.images import ImageEncoder

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|ERROR)")
UNIT = spaces.Box(-1, 1, (1,), np.float32)


class Keyed(gym.Env):
    """Pays its action. The keys are declared in the order given."""

    action_space = UNIT

    def __init__(self, *keys, **changed):
        self.observation_space = spaces.Dict([(key, changed.get(key, UNIT)) for key in keys])

    def reset(self, *, seed=None, options=None):
        return {"cue": np.float32([1]), "noise": np.float32([-0.5])}, {}

    def step(self, action):
        return self.reset()[0], float(action[0]), True, False, {}


def test_observations_are_packed_by_the_agents_space():
    agent = make_agent(PPO, lambda: Keyed("cue", "noise"))
    played = agent.player().act(Keyed("cue", "noise").reset()[0])
    assert rl.evaluate(agent, lambda: Keyed("noise", "cue"), 1) == pytest.approx(played)
    assert Collector(agent, lambda: Keyed("noise", "cue")).step().inputs[0, 0] == 1
    wider = Keyed("cue", "noise", cue=spaces.Box(-9, 9, (1,), np.float32))
    assert rl.evaluate(agent, wider, 1) == pytest.approx(played)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (spaces.Dict(a=UNIT), spaces.Dict(b=UNIT)),
        (spaces.Discrete(3), spaces.Discrete(3, start=1)),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 2])),
        (spaces.Box(0, 1, (2, 3)), spaces.Box(0, 1, (3, 2))),
        (spaces.Tuple([UNIT, spaces.Discrete(2)]), spaces.Tuple([spaces.Discrete(2), UNIT])),
    ],
)
def test_a_space_that_means_something_else_is_refused(ours, theirs):
    agent = PPO(ours, UNIT)
    for use in (rl.evaluate, Collector):
        with pytest.raises(ValueError, match="was made for observations"):
            use(agent, lambda: Sampled(theirs, UNIT))


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (spaces.Box(0, 255, (2,), np.uint8), np.array([0.251, 0.784]), "0.251.*float32"),
        (spaces.Box(0, 255, (1,), np.uint8), np.array([256]), "uint8 cannot hold"),
        (spaces.Discrete(3), 1.5, "cannot hold"),
        (spaces.MultiBinary(1), [257], "cannot hold"),
        (UNIT, np.array([1e39]), "infinity"),
        (spaces.Box(-np.inf, np.inf, (1,), np.float64), np.array([1e39]), "infinity"),
        (spaces.Box(-1, 1, (1,), np.float16), np.float32([1e5]), "infinity"),
    ],
)
def test_a_value_that_packing_would_lose_is_refused(space, value, words):
    with pytest.raises(ValueError, match=words):
        Observations(space).pack(value)


def test_whole_floats_in_a_box_of_integers_are_kept():
    assert Observations(spaces.Box(0, 9, (2,), np.uint8)).pack([3.0, 7.0]).tolist() == [3, 7]


class Returning(Clock):
    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def step(self, action):
        return self.spoil(*super().step(action))


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda *_: None, "step .*None.*return missing"),
        (lambda o, r, *rest: (o, None, *rest), "reward None.*one number"),
        (lambda o, r, *rest: (o, np.ones(2), *rest), "reward array.*one number"),
        (lambda o, r, *rest: (o, 1e39, *rest), "cannot be NaN or infinite"),
        (lambda o, r, _, *rest: (o, r, np.zeros(2, bool), *rest), "each be one bool"),
    ],
)
def test_a_faulty_step_is_named(spoil, words, wrapped):
    def env():
        return gym.wrappers.TimeLimit(Returning(spoil), 9) if wrapped else Returning(spoil)

    with pytest.raises((TypeError, ValueError), match=words):
        rl.train("ppo", env, 8, **TINY)


@pytest.mark.parametrize(
    ("shape", "axis", "channels"),
    [
        ((12, 7, 7), "auto", 12),
        ((7, 7, 12), "auto", 12),
        ((7, 7, 20), "auto", 20),
        ((3, 40, 60), "auto", 3),
        ((40, 60, 3), "auto", 3),
        ((9, 7), "auto", 1),
        ((7, 9, 12), "last", 12),
        ((7, 7, 12), "fewest", 7),
    ],
)
def test_channels(shape, axis, channels):
    assert ImageEncoder(shape, 4, axis).layers[0].in_channels == channels


class Global(Clock):
    def observe(self):
        return np.float32([np.random.normal(), random.random()])


@pytest.mark.parametrize("subprocesses", [False, True])
def test_global_generators_give_each_environment_its_stream_and_each_seed_its_run(subprocesses):
    def first_observations(seed):
        seen = []
        options = TINY | {"n_envs": 4, "subprocesses": subprocesses}
        rl.train("ppo", Global, 4, seed, callback=lambda run: seen.append(run), **options)
        return seen[0].agent.inputs.moments

    np.random.seed(5), random.seed(5)
    first, again, other = map(first_observations, (0, 0, 1))
    assert (first.variance > 1e-4).all()
    assert (first.mean == again.mean).all() and (first.mean != other.mean).all()
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert random.random() == random.Random(5).random()


@pytest.mark.parametrize("subprocesses", [False, True])
def test_every_environment_is_closed_once(tmp_path, subprocesses):
    class Noting(Clock):
        def __init__(self):
            super().__init__()
            self.name = os.urandom(8).hex()
            self.note("made")

        def close(self):
            self.note("closed")

        def note(self, event):
            with (tmp_path / event).open("a") as file:
                print(self.name, file=file)

    rl.train("ppo", Noting, 8, eval_every=8, eval_episodes=2, subprocesses=subprocesses, **TINY)
    made, closed = (Counter((tmp_path / e).read_text().split()) for e in ("made", "closed"))
    assert made == closed and len(made) >= 4


def test_a_single_instance_trains_and_is_closed_once_but_cannot_also_evaluate(tmp_path):
    rig, closed, options = Clock(), [], TINY | {"n_envs": 1}
    rig.close = lambda: closed.append(1)
    assert rl.train("ppo", lambda: rig, 9, **options).history["length"] == [3, 3, 3]
    assert closed == [1]
    with pytest.raises(ValueError, match="same environment twice.*eval_every"):
        rl.train("ppo", lambda: rig, 9, out=tmp_path / "run", eval_every=4, **options)
    assert not (tmp_path / "run").exists()


SPAWNING = """
import multiprocessing, traceback
import gymnasium as gym
import rnnrl_lessons as rl
from rnnrl_lessons.envs.tasks import Corridor

class Jammed(Exception):
    def __init__(self, wheel, speed):
        super().__init__(f"wheel {wheel} at {speed}")
        self.wheel = wheel

class Cart(Corridor):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 20:
            raise Jammed(3, 1.5)
        return super().step(action)

multiprocessing.set_start_method("spawn")
gym.register("Cart-v0", Cart)
try:
    rl.train("ppo", "Cart-v0", 99, n_envs=1, subprocesses=True)
except Jammed as error:
    print(error, error.wheel, traceback.extract_tb(error.__traceback__)[-1].name, sep="|")
"""


def test_under_spawn_a_script_needs_no_guard_its_id_works_and_its_exception_arrives_whole(tmp_path):
    (script := tmp_path / "script.py").write_text(SPAWNING)
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert printed.stdout.strip() == "wheel 3 at 1.5|3|step", printed.stderr


def test_an_environment_that_cannot_be_made_in_a_worker_says_why():
    def env(parent=os.getpid()):  # noqa: B008
        return Clock() if os.getpid() == parent else {}["licence"]

    with pytest.raises(KeyError, match="licence"):
        rl.train("ppo", env, 8, subprocesses=True, **TINY)


shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
leaves = st.one_of(
    st.builds(
        lambda shape, dtype: spaces.Box(0, 100, shape, dtype),
        shapes,
        st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int16, np.int64]),
    ),
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
    st.builds(lambda n: spaces.MultiDiscrete([n, 2], start=[-1, 5]), st.integers(1, 4)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
)
keys = st.sampled_from(["b", "a", np.str_("c"), "é"])
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(keys, inner, min_size=1).map(
            lambda parts: spaces.Dict(list(parts.items()))
        )
    ),
    max_leaves=5,
)


@settings(max_examples=20)
@given(nested)
def test_what_is_packed_saved_loaded_and_played_is_what_the_env_gave(tmp_path_factory, space):
    shown = []

    class Noting(Sampled):
        def step(self, action):
            observation, *_ = super().step(action)
            shown.append(observation)
            return observation, 0.0, False, False, {}

    folder = tmp_path_factory.mktemp("nested") / "run"
    options = {"n_envs": 1, "memory": "stack", "frames": 2, "previous_action": False, "warmup": 3}
    options |= {"normalize_observations": False, "update_every": 99, "buffer_size": 40}
    rl.train(DRQN, lambda: Noting(space, spaces.Discrete(2)), 4, out=folder, **options)
    agent = rl.resume(folder, lambda: Noting(space, spaces.Discrete(2))).agent
    player = rl.load(folder).player()
    for observation, stored in zip(shown, agent.replay.observations[1:5, 0], strict=True):
        flat = torch.tensor(spaces.flatten(space, observation)).float()
        player.act(observation)
        assert torch.equal(player.state[0, :-1], flat)
        assert torch.equal(torch.tensor(agent.observations.flatten(stored)), flat)


def test_trials_keep_the_task_and_flag_each_inner_start():
    class Tasks(Clock):
        def reset(self, *, seed=None, options=None):
            news.append(options["new_task"])
            return super().reset(seed=seed)[0], {"fresh": True}

    news, env = [], rl.envs.Trials(Tasks((2,)), episodes=3)
    for _ in range(2):
        assert env.reset(seed=0)[0]["first"] == 1
        observations, rewards, ends, _, infos = zip(*(env.step(0) for _ in range(6)))
        assert all(map(env.observation_space.contains, observations))
        assert [int(o["first"][0]) for o in observations] == [0, 1, 0, 1, 0, 0]
        assert [o["observation"][0] for o in observations] == [1, 0, 1, 0, 1, 2]
        assert (rewards, ends) == ((1, 2) * 3, (False,) * 5 + (True,)) and infos[1]["fresh"]
    assert news == [True, False, False] * 2
