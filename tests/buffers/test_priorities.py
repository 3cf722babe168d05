import numpy as np
import pytest
import torch
from toys import Clock, collect, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons.agents import DRQN
from rnnrl_lessons.buffers.priorities import SumTree, priority
from rnnrl_lessons.buffers.replay import Windows

SMALL = {"prioritized": True, "sequence_length": 4, "burn_in": 2, "n_step": 1, "buffer_size": 60}


def env():
    return Clock((1, 2, 7))


def filled(steps, **settings):
    agent = make_agent(DRQN, env, **SMALL | settings)
    for step in collect(agent, env, steps, normalize=True):
        agent.store(step)
    return agent


def every_window(agent):
    slot, column = agent.priorities.weights.nonzero()
    head = agent.replay.head[column]
    first = head - (head - slot) % agent.replay.rows
    return Windows(column, first, agent.priorities.lengths[slot, column])


def test_a_tree_of_three_levels_draws_by_weight():
    torch.manual_seed(0)
    tree, places = SumTree(40_000), np.array([0, 31, 1024, 39_999])
    tree.set(places, np.array([1.0, 2, 3, 4]))
    counts = np.bincount(tree.draw(20_000), minlength=40_000)
    np.testing.assert_allclose(counts[places] / 20_000, [0.1, 0.2, 0.3, 0.4], atol=0.015)
    assert counts[places].sum() == 20_000


def test_frequencies_and_importance_weights_follow_the_formula():
    agent = filled(8, batch_size=20_000, priority_exponent=0.5, importance_exponent=0.6)
    windows = every_window(agent)
    given = np.arange(1.0, len(windows.first) + 1) ** 2
    agent.priorities.update(windows, given)
    drawn, probabilities = agent.priorities.draw(20_000)
    for column, first, expected in zip(windows.column, windows.first, given**0.5 / sum(given**0.5)):
        chosen = (drawn.column == column) & (drawn.first == first)
        assert chosen.mean() == pytest.approx(expected, abs=0.01)
        assert probabilities[chosen] == pytest.approx(expected, rel=1e-4)
    weights = next(agent.batches(1)).weights.unique().flip(0)
    np.testing.assert_allclose(weights, given**-0.3, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{}, {"state_every": 2, "burn_in": 3}, {"sequence_length": 1}, {"sequence_length": "episode"}],
)
def test_windows_are_never_overwritten_and_cover_all_but_the_ends(settings):
    agent = make_agent(DRQN, env, **SMALL | settings)
    replay, s = agent.replay, agent.settings
    for step in collect(agent, env, 70):
        agent.store(step)
        windows = every_window(agent)
        assert agent.priorities.tree.total == len(windows.first)
        for column, head in enumerate(replay.head):
            low = 0 if head < replay.rows else replay.oldest[column] + s.reserved_rows
            own = windows.column == column
            spans = zip(windows.first[own], windows.length[own])
            rows = {row for first, length in spans for row in range(first, first + length)}
            assert rows <= set(range(low, head))
            acted = {r for r in range(low and low + 7, head - 7) if replay.acted[r % 20, column]}
            assert acted <= rows
        if s.state_every > 1:
            assert not ((windows.first - 3) % 2)[windows.first > 0].any()


def test_an_update_weighs_the_loss_and_sets_priorities_from_the_learning_rows_alone():
    agent = filled(30, batch_size=1, learning_rate=0, tau=0, priority_exponent=1)
    batches = agent.batches(1)
    batch, before = next(batches), agent.priorities.weights.copy()
    loss = agent.loss(batch)[0]
    batch.weights = batch.weights / 4
    assert agent.loss(batch)[0].item() == pytest.approx(loss.item() / 4)
    errors = agent.loss(batch)[1]["errors"][batch.mask].abs().numpy()
    assert "errors" not in agent.update(batch)
    (new,) = agent.priorities.weights[agent.priorities.weights != before]
    assert new == pytest.approx(0.9 * errors.max() + 0.1 * errors.mean(), abs=1e-5)
    assert priority(torch.ones(2, 1), torch.zeros(2, 1) > 0) == 0


def test_a_new_window_gets_the_highest_priority_so_far():
    agent = filled(8, priority_exponent=1)
    agent.priorities.update(windows := every_window(agent), np.full(len(windows.first), 9.0))
    for step in collect(agent, env, 6):
        agent.store(step)
    weights = agent.priorities.weights
    assert weights[weights > 0] == pytest.approx(9) and (weights > 0).sum() > len(windows.first)


def test_priorities_survive_a_resume(tmp_path):
    options = SMALL | {"n_envs": 2, "warmup": 20, "update_every": 4}
    before = rl.train("drqn", env, 120, out=tmp_path, **options).agent.priorities
    after = rl.resume(tmp_path, env).agent.priorities
    assert len(np.unique(before.weights)) > 5
    assert np.array_equal(after.weights, before.weights)
    assert np.array_equal(after.lengths, before.lengths)
    assert after.tree.total == pytest.approx(before.tree.total) and after.highest == before.highest


def test_a_loss_that_ignores_priorities_is_refused():
    agent = filled(8)
    agent.loss = lambda batch: (agent.q_head[0].bias.sum(), {})
    with pytest.raises(ValueError, match="the diagnostic 'errors'"):
        agent.learn(1)
