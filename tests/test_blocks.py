"""A large replay is kept in blocks: only what changed is written, and all of it comes back."""

import numpy as np
import pytest
from toys import Clock

import rnnrl_lessons as rl
from rnnrl_lessons import runs
from rnnrl_lessons.runs import blocks, folder

SMALL = {"n_envs": 3, "hidden_size": 4, "head_sizes": (4,), "batch_size": 2, "sequence_length": 4}
SMALL |= {"buffer_size": 300, "warmup": 20, "update_every": 200, "progress": False}


def uneven():
    return Clock((1, 2, 30))  # so the columns' heads drift apart


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)


def stored_replay(path):
    return runs.read(path, None, None, {}, to_train=True).agent.replay.state_dict()


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


@pytest.mark.parametrize(("algorithm", "every"), [("drqn", 1), ("drqn", 4), ("sac", 2)])
@pytest.mark.parametrize("steps", [90, 700, 4000])  # not full, wrapped, and a lap between saves
def test_the_replay_comes_back_whole(tmp_path, algorithm, every, steps):
    run = rl.train(algorithm, uneven, steps, out=tmp_path, state_every=every, **SMALL)
    assert_same(stored_replay(tmp_path), run.agent.replay.state_dict())
    listed = runs.read_checkpoint(tmp_path, with_replay=True)["agent"]
    assert len(list(tmp_path.glob("replay-*"))) == len(listed["blocks"]["stamps"]) > 1
    assert not listed["replay"]["observations"].numel()

    longer = rl.resume(tmp_path, uneven, steps=steps + 60, progress=False)
    assert_same(stored_replay(tmp_path), longer.agent.replay.state_dict())


def test_a_checkpoint_leaves_unchanged_blocks_alone(tmp_path):
    seen = []

    def look(run):
        if (names := {file.name for file in tmp_path.glob("replay-*")}) not in seen:
            seen.append(names)

    rl.train("drqn", lambda: Clock((30,)), 300, out=tmp_path, callback=look, **SMALL)
    assert len(seen[-1]) > 10 and len(seen[-1] - seen[-2]) <= 3


def test_a_failed_checkpoint_leaves_the_last_one_whole(tmp_path, monkeypatch):
    before = {}

    def fill_the_disk(run):
        def fail(*arguments):
            raise OSError("No space left")

        if run.step > 400 and not before:
            before.update(stored_replay(tmp_path))
            monkeypatch.setattr(folder, "write_file", fail)

    with pytest.raises(OSError, match="make room"):
        rl.train("drqn", uneven, 700, out=tmp_path, callback=fill_the_disk, **SMALL)
    assert_same(stored_replay(tmp_path), before)


@pytest.mark.parametrize("harm", ["deleted", "emptied", "cut", "flipped"])
def test_a_harmed_block_is_named_and_the_agent_still_plays(tmp_path, harm):
    rl.train("drqn", uneven, 200, out=tmp_path, **SMALL)
    file = min(tmp_path.glob("replay-0-*"))
    data = bytearray(file.read_bytes())
    data[250] ^= 1
    file.write_bytes({"emptied": b"", "cut": data[:300]}.get(harm, data))
    if harm == "deleted":
        file.unlink()
    with pytest.raises(ValueError, match=f"{file.name} is missing or damaged.*--init"):
        rl.resume(tmp_path, uneven, steps=300)
    assert len(rl.evaluate(rl.load(tmp_path), uneven, episodes=2)) == 2
