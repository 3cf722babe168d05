"""Code with other layouts and flags, stored states, and the ratio test."""

import pytest
import torch

import rnnrl_lessons as rl
from rnnrl_lessons import checks
from rnnrl_lessons.buffers.rollout import gae


def batch_first_with_dones(rnn, inputs, state, dones, early=False):
    outputs = []
    for t in range(inputs.shape[1]):
        keep = (1.0 - dones[:, t]).view(1, -1, 1)  # this needs floats
        state = tuple(keep * part for part in state) if early else state
        output, state = rnn(inputs[:, t : t + 1], state)
        state = state if early else tuple(keep * part for part in state)
        outputs.append(output)
    return torch.cat(outputs, dim=1), state


def test_a_correct_function_in_other_conventions_is_told_what_to_say_and_then_passes():
    report = checks.check_unroll(batch_first_with_dones)
    assert not report.ok and "say batch_first=True" in report.notes[-1]
    report = checks.check_unroll(batch_first_with_dones, batch_first=True)
    assert not report.ok and "flags='dones'" in report.message
    assert checks.check_unroll(batch_first_with_dones, batch_first=True, flags="dones").ok


def test_its_bugs_are_still_named():
    def early(*given):
        return batch_first_with_dones(*given, early=True)

    assert (
        checks.check_unroll(early, batch_first=True, flags="dones").mistake
        == "cleared one step early"
    )


def test_a_layout_and_masks_must_be_declared():
    def transposing(rnn, inputs, state, starts):
        outputs, state = rl.unroll(rnn, inputs.transpose(0, 1), state, starts.T)
        return outputs.transpose(0, 1), state

    assert checks.check_unroll(transposing, batch_first=True).ok
    assert not checks.check_unroll(transposing).ok
    assert checks.check_unroll(lambda r, x, h, keep: rl.unroll(r, x, h, ~keep), flags="masks").ok
    assert checks.check_advantages(
        lambda *a: gae(*(x.T for x in a[:5]), *a[5:]).T, batch_first=True
    ).ok


def test_an_env_major_reshape_is_named():
    def reshaping(rnn, inputs, state, starts):
        T, B = starts.shape
        outputs, state = rl.unroll(
            rnn, inputs.reshape(B, T, -1).transpose(0, 1), state, starts.reshape(B, T).T
        )
        return outputs.transpose(0, 1).reshape(T, B, -1), state

    assert checks.check_unroll(reshaping).mistake == "env-major reshape"


@pytest.mark.parametrize("time_limits", [False, True])
@pytest.mark.parametrize("shift", [0, 1])
def test_dones_t_for_dones_t_plus_1(shift, time_limits):
    def cleanrl(rewards, values, next_values, terminated, truncated, gamma, lam):
        ended = terminated | truncated
        dones = torch.cat([ended[:1] & False, ended]).float()
        values, advantages, last = torch.cat([values, next_values[-1:]]), 0 * rewards, 0
        for t in reversed(range(len(rewards))):
            going = 1 - dones[t + (1 if t == len(rewards) - 1 else shift)]
            error = rewards[t] + gamma * values[t + 1] * going - values[t]
            advantages[t] = last = error + gamma * lam * going * last
        return advantages

    report = checks.check_advantages(cleanrl, time_limits=time_limits)
    right = "truncation taken for termination" if time_limits else None
    assert (report.ok, report.mistake) == (
        shift and not time_limits,
        right if shift else "dones[t] for dones[t + 1]",
    )


@pytest.mark.parametrize(
    ("state", "mistake"),
    [
        (lambda top: top - 1, None),
        (lambda top: top, "state from after the step"),
        (lambda top: top + 1, "state from after the burn-in"),
        (lambda top: 0 * top, "states zeroed"),
        (lambda top: top - 4, "state of another row"),
    ],
)
def test_stored_states(state, mistake):
    def sampler(episodes, capacity, length, count):
        newest, firsts = episodes[-1][-1], torch.tensor([episode[0] for episode in episodes])
        top = torch.randint(max(newest - capacity, 0) + 1, newest + 1, (count,)) - 2
        steps = top + torch.arange(2 + length)[:, None]
        mask = (steps >= top + 2) & (steps <= newest)
        return steps, torch.isin(steps, firsts), mask, state(top)

    torch.manual_seed(0)
    report = checks.check_replay(sampler)
    assert (report.ok, report.mistake) == (mistake is None, mistake)


@pytest.mark.parametrize(
    ("bug", "mistake"),
    [
        (lambda run, h, starts: run(0 * h, starts), "first state wrong"),
        (lambda run, h, starts: run(h, starts & False), "starts mishandled"),
        (lambda run, h, starts: run(h, starts).T.reshape(6, 3), "steps reordered"),
        (lambda run, h, starts: run(h, starts) + 0.1, None),
    ],
)
def test_check_ratio(bug, mistake):
    torch.manual_seed(0)
    rnn, inputs, h = torch.nn.GRU(2, 3), torch.randn(6, 3, 2), torch.randn(1, 3, 3)
    starts = torch.arange(6)[:, None] == torch.tensor([2, 4, 9])

    def run(h, starts):
        return (5 * rl.unroll(rnn, inputs, h, starts)[0]).log_softmax(-1)[..., 0]

    sound = checks.check_ratio(run(h, starts), run(h, starts), starts)
    assert sound.ok and not sound.notes
    report = checks.check_ratio(run(h, starts), bug(run, h, starts), starts)
    assert (report.ok, report.mistake) == (False, mistake) and "yours" in str(report)


def test_check_ratio_warns_of_a_test_that_could_not_fail_and_ignores_padding():
    flat, starts = torch.full((2, 1), -0.7), torch.tensor([[True], [False]])
    assert len(checks.check_ratio(flat, flat, starts).notes) == 3
    spoilt = torch.tensor([[-0.7], [torch.nan]])
    assert checks.check_ratio(flat, spoilt, mask=starts) and not checks.check_ratio(flat, spoilt)


def windows_with_burn_in(trained_from=2, flagged=True):
    """Each stays in one episode, with two rows above it. Those before the episode are padding."""

    def sampler(episodes, capacity, length, count):
        kept = [step for episode in episodes for step in episode][-capacity:]
        first = torch.tensor(kept)[torch.randint(len(kept), (count,))]
        begin, end = torch.tensor([[(e[0], e[-1]) for e in episodes if n in e][0] for n in first]).T
        steps = first + torch.arange(-2, length)[:, None]
        mask = (steps >= (first - 2 + trained_from).maximum(begin)) & (steps <= end)
        return steps, (steps == begin) & flagged, mask, torch.where(first - 2 > begin, first - 3, 0)

    return sampler


@pytest.mark.parametrize(
    ("options", "mistake"),
    [
        ({}, None),
        ({"trained_from": 1}, "burn-in trained on"),
        ({"flagged": False}, "start missing"),
    ],
)
def test_a_replay_that_is_told_its_burn_in(options, mistake):
    torch.manual_seed(0)
    report = checks.check_replay(windows_with_burn_in(**options), burn_in=2)
    assert (report.ok, report.mistake) == (mistake is None, mistake)


def test_the_ratio_test_names_no_cause_that_it_cannot_know():
    acting, no_starts = -torch.arange(1.0, 7).view(3, 2), torch.zeros(3, 2)
    noisy = checks.check_ratio(acting, acting + 0.01, no_starts)
    assert noisy.mistake is None and "suspects are a wrong first state" in noisy.message
    acting[1, 1] = -torch.inf
    assert checks.check_ratio(acting, acting, no_starts).mistake == "not finite"
