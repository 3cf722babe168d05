"""The ring against a plain list of episodes."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rnnrl_lessons.agents.off_policy import n_step_targets
from rnnrl_lessons.buffers.replay import Replay, Windows


class World:
    """Feeds a ring, and keeps every episode in a list.

    An observation is (episode, time). Action, reward and state all hold `tag(episode, time)`.
    """

    def __init__(self, rows, lengths, n_envs=2, state_every=1, seed=0):
        example = np.zeros(2, np.int16), np.zeros((), np.int64)
        self.replay = Replay(rows * n_envs, n_envs, *example, {"m": 1}, state_every)
        self.rng, self.lengths = np.random.default_rng(seed), lengths
        self.episodes, self.current = [None], [None] * n_envs
        self.written = [[] for _ in range(n_envs)]  # every observation of each environment
        torch.manual_seed(seed)

    def play(self, count):
        for _ in range(count):
            rows = [self.step(column) for column in range(len(self.current))]
            seen, following, starts, terminated = map(np.array, zip(*rows))
            tags = tag(*seen.T)
            step = SimpleNamespace(observations=seen, next_observations=following, starts=starts)
            step.actions, step.rewards, step.terminated = tags, tags, terminated
            step.states = {"m": torch.tensor(tags)[:, None].float()}
            step.acted = np.ones_like(starts)
            self.replay.add(step)
        return self

    def step(self, column):
        episode = self.current[column]
        if start := episode is None or episode.steps == episode.length:
            episode = self.current[column] = SimpleNamespace(number=len(self.episodes), steps=0)
            episode.length, episode.terminates = self.rng.choice(self.lengths), self.rng.integers(2)
            self.episodes.append(episode)
            self.written[column].append((episode.number, 0))
        episode.steps += 1
        self.written[column].append(following := (episode.number, episode.steps))
        terminated = bool(episode.terminates and episode.steps == episode.length)
        return (episode.number, episode.steps - 1), following, start, terminated

    def kept(self, skip=0):
        """The observations that the ring can still give a network, less its `skip` oldest."""
        rows = self.replay.rows
        return {o for w in self.written for o in (w if len(w) <= rows else w[1 - rows + skip :])}

    def steps(self, skip=0):
        return {(e, t) for e, t in self.kept(skip) if t < self.episodes[e].steps}

    def target(self, number, time, n):
        """With gamma = 0.5, and each observation worth minus its tag."""
        episode = self.episodes[number]
        stop = min(time + n, episode.steps)
        dead = episode.terminates and stop == episode.length
        rewards = sum(0.5 ** (t - time) * tag(number, t) for t in range(time, stop))
        return rewards + (0 if dead else -(0.5 ** (stop - time)) * tag(number, stop))


def tag(episode, time):
    return 100 * episode + time


def make_inputs(observations, actions, rewards, starts):
    return np.dstack([observations, actions, rewards]).astype(np.float64)


def trained(batch):
    return [tuple(o) for o in batch.inputs[: len(batch.mask)][batch.mask][:, :2].int().tolist()]


def check(world, batch, n, burn_in):
    inputs = torch.cat([batch.burn_inputs, batch.inputs]).long().tolist()
    starts, K = torch.cat([batch.burn_starts, batch.starts]).tolist(), len(batch.burn_inputs)
    values = -tag(batch.inputs[..., 0], batch.inputs[..., 1])
    targets = n_step_targets(batch.rewards, values, batch.terminated, batch.acted, 0.5, n)
    kept, steps = world.kept(), world.steps()
    for t, b in batch.mask.nonzero().tolist():
        number, time, *_ = inputs[K + t][b]
        assert (number, time) in steps
        assert batch.actions[t, b] == tag(number, time)
        assert targets[t, b] == pytest.approx(world.target(number, time, n))
        # Walk back as far as the memory's state reaches: all must be this episode, in order.
        for row in range(K + t, -1, -1):
            assert inputs[row][b][:2] == [number, time] and (number, time) in kept
            assert time == 0 or inputs[row][b][2:] == [tag(number, time - 1)] * 2
            if starts[row][b]:
                break
            time -= 1
        else:
            time += 1
        if burn_in == "episode":
            assert time == 0 or (number, time - 1) not in kept
        elif starts[row][b]:
            assert time == 0
        else:
            assert batch.states["m"][b] == tag(number, time) and time > 0


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.integers(20, 33),
    lengths=st.sampled_from([(1,), (1, 2, 3), (2, 11), (1, 7, 50)]),
    n_envs=st.integers(1, 3),
    length=st.integers(1, 3),
    state_every=st.integers(1, 3),
    burn_in=st.sampled_from([0, 1, 4, "episode"]),
    n=st.integers(1, 3),
    seed=st.integers(0, 99),
)
def test_windows_agree_with_the_list_through_many_wraps(
    rows, lengths, n_envs, length, state_every, burn_in, n, seed
):
    state_every = 1 if burn_in == "episode" else state_every
    world = World(rows, lengths, n_envs, state_every, seed)
    for count in (1, 2, 9, 5, 3, 1, 1, 1, 40, 1, 77):
        replay = world.play(count).replay
        windows = replay.draw_windows(
            8, length * state_every, 0 if burn_in == "episode" else burn_in
        )
        check(world, replay.read(windows, make_inputs, burn_in, n), n, burn_in)
    assert replay.head.min() > 4 * rows


@pytest.mark.parametrize("lengths", [(1,), (1, 2, 9)])
def test_whole_episodes_agree_with_the_list(lengths):
    world = World(15, lengths)
    for count in (1, 6, 1, 1, 1, 1, 1, 1, 1, 1, 30, 1, 1, 61):
        replay = world.play(count).replay
        batch = replay.read(replay.draw_episodes(120), make_inputs, bootstrap=2)
        check(world, batch, 2, 0)
        assert batch.starts[0].all()
        steps = [world.episodes[int(number)].steps for number in batch.inputs[0, :, 0]]
        assert batch.mask.sum(0).tolist() == steps
        assert set(trained(batch)) == {(e, t) for e, t in world.steps() if (e, 0) in world.kept()}


@pytest.mark.parametrize("played", [12, 100])
@pytest.mark.parametrize("kind", ["windows", "sparse states", "episodes"])
def test_every_step_is_equally_likely_to_be_trained_on(kind, played):
    world = World(30, (1, 2, 11), state_every=3 if kind == "sparse states" else 1).play(played)
    replay = world.replay
    if kind == "episodes":
        counts = Counter(trained(replay.read(replay.draw_episodes(20_000), make_inputs)))
    else:
        counts = Counter(trained(replay.read(replay.draw_windows(20_000, 6, 2), make_inputs, 2)))
        assert world.steps(skip=2 + replay.state_every - 1) <= set(counts) <= world.steps(skip=2)
    mean = np.mean(list(counts.values()))
    assert all(abs(count / mean - 1) < 0.12 for count in counts.values())


def test_an_episode_that_was_broken_off_is_not_joined_to_the_next():
    world = World(30, (50,)).play(4)
    world.current = [None, None]  # as after a resume
    replay = world.play(4).replay
    check(world, replay.read(replay.draw_windows(50, 6, 2), make_inputs, 2, 3), 3, 2)


def test_an_overwritten_start_is_replaced_by_the_oldest_row_from_zeros():
    replay = World(10, (99,), n_envs=1).play(25).replay
    windows = Windows(np.array([0, 0]), first=np.array([23, 19]), length=np.array([1, 1]))
    batch = replay.read(windows, make_inputs, "episode")
    assert batch.burn_inputs[:, 0, 1].tolist() == [17, 18, 19, 20, 21, 22]
    assert batch.burn_inputs[:, 1, 1].tolist() == [0, 0, 0, 0, 17, 18]
    assert batch.burn_starts[:, 1].tolist() == [False] * 4 + [True, False]
    with pytest.raises(ValueError, match="Raise buffer_size"):
        replay.draw_episodes(1)


def test_a_million_cartpole_steps_take_under_100_mb_in_their_own_dtype():
    replay = Replay(10**6, 8, np.zeros(4, np.float32), np.zeros((), np.int64), {})
    assert sum(a.nbytes for a in vars(replay).values() if isinstance(a, np.ndarray)) < 40e6
    assert World(9, (1,)).replay.observations.dtype == np.int16
