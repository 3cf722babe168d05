import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from rnnrl_lessons import checks
from rnnrl_lessons.buffers.replay import Replay
from rnnrl_lessons.buffers.rollout import gae
from rnnrl_lessons.sequences import masked_mean

# Padding


def pad(sequences, compare=torch.lt, T=None, fill=0.0):
    lengths = torch.tensor([len(each) for each in sequences])
    padded = torch.full((T or max(lengths), len(sequences), sequences[0].shape[1]), fill)
    for b, each in enumerate(sequences):
        padded[: len(each), b] = each
    return padded, compare(torch.arange(len(padded))[:, None], lengths)


def pad_in_front(sequences):
    T = max(map(len, sequences))
    padded = torch.stack(
        [torch.cat([s.new_zeros(T - len(s), s.shape[1]), s]) for s in sequences], 1
    )
    return padded, pad(sequences)[1].flip(0)


PADDING = [
    (None, pad),
    (None, partial(pad, T=8, fill=torch.nan)),
    (None, lambda s: (pad_sequence(s).numpy(), pad_sequence([torch.ones(len(x)) for x in s]))),
    ("batch first", lambda s: (pad_sequence(s, batch_first=True), pad(s)[1].T)),
    ("mask inverted", partial(pad, compare=torch.ge)),
    ("mask all true", lambda s: (pad(s)[0], torch.ones(pad(s)[1].shape))),
    ("mask too long", partial(pad, compare=torch.le, fill=-1.0)),
    ("mask too short", partial(pad, compare=lambda t, lengths: t < lengths - 1)),
    ("mask read from the values", lambda s: (pad(s)[0], pad(s)[0].abs().sum(-1) > 0)),
    ("padding first", pad_in_front),
    ("sorted by length", lambda s: pad(sorted(s, key=lambda x: -len(x)))),
    ("cut to the shortest", lambda s: pad(list(torch.stack([torch.stack(r) for r in zip(*s)], 1)))),
]
MEANS = [
    (None, masked_mean),
    (None, lambda v, m: v.masked_select(m).mean()),
    (None, lambda v, m: (v * m.float()).sum() / (m.sum() + 1e-8)),
    ("mask unused", lambda v, m: v.sum() / v.numel()),
    ("divided by all cells", lambda v, m: v.masked_fill(~m, 0).mean()),
    ("padding summed", lambda v, m: v.mean() / m.float().mean()),
    ("sum, not mean", lambda v, m: (v * m).sum()),
    ("divided by sequences", lambda v, m: (v * m).sum(0).mean()),
    ("mean of means", lambda v, m: torch.stack([a[b].mean() for a, b in zip(v.T, m.T)]).mean()),
    ("mask inverted", lambda v, m: v.masked_fill(m, 0).sum() / m.sum()),
    ("zeros not counted", lambda v, m: v[m & (v != 0)].mean()),
    ("gradient lost", lambda v, m: v[m].mean().item()),
]

# Advantages


def by_definition(r, v, following, terminated, truncated, gamma, lam):
    """In NumPy, as a sum over the rest of the episode."""
    errors, result = (r + gamma * following * ~terminated - v).numpy(), np.zeros(r.shape)
    for t, b in np.ndindex(*r.shape):
        for k in range(t, len(r)):
            result[t, b] += (gamma * lam) ** (k - t) * errors[k, b]
            if terminated[k, b] or truncated[k, b]:
                break
    return result


def into_the_reward(r, v, following, terminated, truncated, gamma, lam):
    """Add the value at a time limit to the reward, then use one flag for both endings."""
    r += gamma * following * (truncated & ~terminated)
    rows = torch.cat([v[1:], following[-1:]])
    return gae(r, v, rows, terminated | truncated, truncated, gamma, lam)


def flags(change):
    return lambda r, v, n, a, b, *rates: gae(r, v, n, *change(a, b), *rates)


def following(change):
    return lambda r, v, n, *rest: gae(r, v, change(v, n), *rest)


def up(rows):
    return torch.cat([rows[1:], torch.zeros_like(rows[:1])])


ADVANTAGES = [
    (None, gae),
    (None, by_definition),
    (None, into_the_reward),
    ("truncation taken for termination", flags(lambda a, b: (a | b, b))),
    ("truncation ignored", flags(lambda a, b: (a, a))),
    ("bootstrap after termination", flags(lambda a, b: (a & ~a, a | b))),
    ("endings ignored", flags(lambda a, b: (a & ~a, b & ~b))),
    ("truncation outranks termination", flags(lambda a, b: (a & ~b, b))),
    ("ending read from the next row", flags(lambda a, b: (up(a), up(b)))),
    ("sum crosses episodes", lambda r, v, n, a, b, *k: gae(r, v, n * ~a, a & ~a, a & ~a, *k)),
    ("next episode's value", following(lambda v, n: torch.cat([v[1:], n[-1:]]))),
    ("no bootstrap at the bottom", following(lambda v, n: n * up(torch.ones_like(n)))),
    ("gamma missing", lambda *a: gae(*a[:-1], a[-1] / a[-2])),
    ("lambda missing", lambda *a: gae(*a[:-1], 1.0)),
    ("runs forwards", lambda *a: gae(*(x.flip(0) for x in a[:5]), *a[5:]).flip(0)),
    ("returns, not advantages", lambda *a: gae(*a) + a[1]),
]

# Replay


def stacked(windows, length):
    """From lists of (step, start) to steps, starts and mask."""
    rows = [[(*row, 1) for row in each] + [(0, 0, 0)] * (length - len(each)) for each in windows]
    return tuple(np.array(rows).T)


def sampler(draw):
    """`draw` gets the newest rows, oldest first, and makes one window."""

    def function(episodes, capacity, length, count):
        rows = [(step, step == each[0]) for each in episodes for step in each][-capacity:]
        rng = random.Random(0)
        return stacked([draw(rows, length, rng.randrange) for _ in range(count)], length)

    return function


def anywhere(rows, length, below):
    return rows[(first := below(len(rows))) : first + length]


def overhanging(rows, length, below):
    return rows[max(first := below(1 - length, len(rows)), 0) : first + length]


def by_episode(episodes, capacity, length, count, shortest=1):
    rng, kept = random.Random(0), [e for e in episodes[-4:] if len(e) >= shortest]
    windows = []
    for each in rng.choices(kept, k=count):
        first = rng.randrange(max(len(each) - length, 0) + 1)
        windows.append([(step, step == each[first]) for step in each[first : first + length]])
    return stacked(windows, length)


def ring(episodes, capacity, length, count, filled=True, stop=False):
    rows, rng = [(0, False)] * capacity, random.Random(0)
    for each in episodes:
        for step in each:
            rows[(step - 1) % capacity] = (step, step == each[0])
    size = min(step, capacity) if filled else capacity
    if stop:  # the rows that came before the head when it first went round
        size = step if step <= capacity else step % capacity - 1
    return stacked([anywhere(rows[:size], length, rng.randrange) for _ in range(count)], length)


def our_replay(episodes, capacity, length, count):
    replay = Replay(capacity + 2, 1, np.zeros(1, np.float32), np.zeros((), np.int64), {})
    for each in episodes:
        for step in each:
            number, zero = np.full((1, 1), step), np.zeros(1, int)
            fields = {"observations": number, "next_observations": 0 * number, "actions": zero}
            fields["acted"] = np.ones(1, bool)
            starts, ends = np.array([step == each[0]]), np.array([step == each[-1]])
            replay.add(SimpleNamespace(**fields, rewards=zero, starts=starts, terminated=ends))
    torch.manual_seed(0)
    batch = replay.read(replay.draw_windows(count, length), lambda seen, *rest: seen)
    return batch.inputs[:-1, :, 0], batch.starts[:-1], batch.mask


def with_done(rows, length, below):
    ends = [start for _, start in rows[1:]] + [True]
    return anywhere([(step, end) for (step, _), end in zip(rows, ends)], length, below)


REPLAYS = [
    (None, our_replay),
    (None, by_episode),
    (None, sampler(anywhere)),
    (None, sampler(overhanging)),
    ("unwritten rows", partial(ring, filled=False)),
    ("window crosses the head", ring),
    ("newest steps left out", partial(ring, stop=True)),
    ("padding trained on", sampler(lambda r, n, below: (anywhere(r, n, below) + r[-1:] * n)[:n])),
    ("steps out of order", sampler(lambda r, n, below: anywhere(r[::2], n, below))),
    ("start misplaced", sampler(with_done)),
    ("episodes joined", sampler(lambda r, *rest: anywhere([(s, False) for s, _ in r], *rest))),
    ("short episodes left out", lambda e, c, n, k: by_episode(e, c, n, k, shortest=n)),
    ("last steps left out", sampler(lambda r, n, below: r[(at := below(len(r) - n)) : at + n])),
    ("steps left out", sampler(lambda r, *rest: anywhere(r[1:], *rest))),
]
EVERY = [
    pytest.param(check, mistake, function, id=f"{check.__name__}-{mistake}")
    for check, versions in (
        (checks.check_padding, PADDING),
        (checks.check_masked_mean, MEANS),
        (checks.check_advantages, ADVANTAGES),
        (checks.check_replay, REPLAYS),
    )
    for mistake, function in versions
]


@pytest.mark.parametrize(("check", "mistake", "function"), EVERY)
def test_right_versions_pass_and_each_mistake_is_named(check, mistake, function):
    report = check(function)
    assert report.ok == (mistake is None) and report.mistake == mistake, report
    assert report.ok or (report.case and report.section in str(report))


def test_notes_on_what_is_not_quite_a_failure():
    assert "twice as often" in str(checks.check_replay(by_episode))
    assert not checks.check_replay(our_replay).notes
    assert "NaN" in str(checks.check_masked_mean(lambda v, m: (v * m).sum() / m.sum()))
    assert not checks.check_masked_mean(masked_mean).notes


@pytest.mark.parametrize("name", sorted({*checks.__all__} - {"Report", "check_ratio"}))
def test_broken_functions_get_a_report_and_other_things_an_error(name):
    check = getattr(checks, name)
    assert "raised KeyError" in str(check(lambda *arguments: {}["x"]))
    for result in (None, "text", torch.zeros(0), (torch.zeros(0),) * 2, (torch.zeros(2),) * 3):
        report = check(lambda *arguments, result=result: result)
        assert not report.ok and "should" in str(report)
    with pytest.raises(TypeError, match="your function itself"):
        check(torch.zeros(1))


def test_nan_padding_that_is_trained_on_is_reported_and_not_raised():
    def sample(episodes, capacity, length, count):
        mask = torch.ones(length, count, dtype=torch.bool)
        return torch.full((length, count), torch.nan), ~mask, mask

    assert checks.check_replay(sample).mistake == "unwritten rows"
