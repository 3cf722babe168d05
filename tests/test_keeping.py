"""Lengthening a run, starting from an agent, and keeping one."""

import json
import os
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import TINY, Clock, Sampled

import rnnrl_lessons as rl
from rnnrl_lessons import runs, training
from rnnrl_lessons.agents import PPO
from rnnrl_lessons.envs.tasks import TMaze
from rnnrl_lessons.support import files

POLE, MAZE = "rnnrl/CartPoleNoVel-v1", "rnnrl/TMaze-v0"
SMALL = TINY


def same_agent(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def test_a_finished_run_gets_longer_with_a_rate_above_zero(tmp_path):
    done = rl.train("ppo", POLE, 64, out=tmp_path, **SMALL)
    rates = {}

    def note(run):
        rates[run.step] = run.agent.optimizer.param_groups[0]["lr"]

    longer = rl.resume(tmp_path, steps=160, callback=note)
    assert rates[80] == pytest.approx(3e-3 * (1 - 64 / 160)) and not same_agent(
        done.agent, longer.agent
    )
    assert (
        longer.step == json.loads((tmp_path / "settings.json").read_text())["plan"]["steps"] == 160
    )
    with pytest.raises(ValueError, match="new total.*give 260"):
        rl.resume(tmp_path, steps=100)


@pytest.mark.parametrize("kind", ["run", "agent", "folder", "file"])
def test_init_copies_weights_statistics_and_settings(tmp_path, kind):
    run = rl.train("ppo", POLE, 64, out=tmp_path / "run", gamma=0.5, **SMALL)
    rl.save(run.agent, tmp_path / "agent.pt")
    init = {"run": run, "agent": run.agent, "folder": tmp_path / "run"}.get(kind)
    seen = []

    def look(new):
        if not seen:
            seen.append([p.clone() for p in new.agent.parameters()])

    new = rl.train(
        "ppo", "CartPole-v1", 32, init=init or tmp_path / "agent.pt", callback=look
    ).agent
    assert all(map(torch.equal, seen[0], run.agent.parameters()))
    assert (new.settings.gamma, new.inputs.moments.count, new.updates) == (0.5, 96, 4)
    assert same_agent(run.agent, rl.load(tmp_path / "run")), "The original must not change."


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "words"),
    [
        ("drqn", POLE, {}, "init is a ppo agent"),
        ("ppo", MAZE, {}, "was made for"),
        ("ppo", POLE, {"hidden_size": 8}, "hidden_size=4"),
        ("ppo", POLE, {"normalize_observations": False}, "normalize_observations=True"),
    ],
)
def test_an_init_that_does_not_suit_is_refused(algorithm, env, settings, words):
    agent = rl.train("ppo", POLE, 2, **SMALL).agent
    with pytest.raises(ValueError, match=words):
        rl.train(algorithm, env, 2, init=agent, **settings)


def test_best_holds_the_weights_that_earned_it_through_a_resume(tmp_path, monkeypatch):
    scores, weights = iter([1, 5, 2, 4, 6, 3]), {}

    def score(run, *_):
        weights[found := next(scores)] = run.agent.policy_head[0].weight.clone()
        return float(found)

    monkeypatch.setattr(training, "score_of_run", score)
    rl.train("ppo", POLE, 48, out=tmp_path, eval_every=16, anneal=False, **SMALL)
    for steps, best in ((64, 5), (96, 6)):
        rl.resume(tmp_path, steps=steps)
        assert torch.equal(rl.load(tmp_path / "best.pt").policy_head[0].weight, weights[best])
    assert not torch.equal(weights[5], weights[4])


def test_a_saved_agent_plays_the_same_and_never_replaces_a_checkpoint(tmp_path):
    agent = rl.train("ppo", POLE, 64, out=tmp_path, **SMALL).agent
    rl.save(agent, tmp_path / "new" / "agent.pt")
    assert same_agent(agent, loaded := rl.load(tmp_path / "new" / "agent.pt"))
    assert np.array_equal(rl.evaluate(loaded, POLE, 3), rl.evaluate(agent, POLE, 3))
    with pytest.raises(FileExistsError, match="run's checkpoint"):
        rl.save(agent, tmp_path / "checkpoint.pt")


def test_state_dict_is_the_whole_agent():
    trained = rl.train("ppo", POLE, 64, **SMALL).agent
    new, state = (
        PPO(trained.observations.space, trained.actions.space, **TINY),
        trained.state_dict(),
    )
    with pytest.warns(UserWarning, match="no normalisation statistics"):
        new.load_state_dict({k: v for k, v in state.items() if "statistics" not in k})
    new.load_state_dict(state)
    assert all(map(torch.is_tensor, state.values()))
    assert np.array_equal(new.inputs.scale, trained.inputs.scale) and new.inputs.scale[0] != 1
    assert new.reward_scale.divisor == trained.reward_scale.divisor != 1


def test_numpys_numbers_and_strings_are_stored_as_plain_ones(tmp_path):
    kwargs = {np.str_("length"): np.int64(3)}
    rl.train("ppo", MAZE, 8, out=tmp_path, env_kwargs=kwargs, memory=np.str_("gru"), **SMALL)
    assert set(rl.resume(tmp_path, steps=40).history["length"]) == {4}


class Three(int):
    pass


@pytest.mark.parametrize("env", [MAZE, TMaze])
def test_keywords_that_cannot_be_stored_are_asked_for_again(tmp_path, env):
    rl.train("ppo", env, 8, out=tmp_path, env_kwargs={"length": Three(3)}, **SMALL)
    with pytest.raises(ValueError, match="Give length again"):
        rl.resume(tmp_path, env, steps=40)
    run = rl.resume(tmp_path, env, steps=40, env_kwargs={"length": Three(3)})
    assert set(run.history["length"]) == {4}


def test_format_1_keeps_its_reading_of_an_images_channels(tmp_path):
    space = gym.spaces.Box(0, 1, (7, 7, 12))
    agent = PPO(space, gym.spaces.Discrete(2), quirks=("fewest_channels",))
    rl.save(agent, file := tmp_path / "agent.pt")
    data = torch.load(file) | {"format": 1}
    old, weights = data["agent"], data["agent"]["weights"]
    del old["settings"]["channels"], old["settings"]["quirks"]
    old["largest_reward"] = weights.pop("statistics.largest_reward").item()
    for name in ("observation", "return"):
        parts = ("count", "mean", "variance")
        old[f"{name}_moments"] = [weights.pop(f"statistics.{name}_{part}") for part in parts]
    torch.save(data, file)
    assert rl.load(file).trunks["actor"].encoder.networks[0].layers[0].in_channels == 7


def test_playing_does_not_read_replay_but_resuming_checks_it(tmp_path):
    def env():
        return Sampled(gym.spaces.Box(0, 1, (999,)), gym.spaces.Discrete(2))

    rl.train("drqn", env, 200, out=tmp_path, memory="none", warmup=199, buffer_size=999)
    with zipfile.ZipFile(file := tmp_path / "checkpoint.pt") as archive:
        rings = max(archive.infolist(), key=lambda member: member.file_size)
    data = bytearray(file.read_bytes())
    data[rings.header_offset + 9999] ^= 1
    file.write_bytes(data)
    assert rl.load(tmp_path).steps_seen == 208
    with pytest.raises(ValueError, match="damaged"):
        rl.resume(tmp_path, env)


def test_an_environment_may_change_the_current_folder(tmp_path, monkeypatch):
    def env():
        os.chdir(tmp_path / "assets")
        return Clock()

    (tmp_path / "assets").mkdir()
    monkeypatch.chdir(tmp_path)
    rl.train("ppo", env, 8, out="run", **SMALL)
    assert runs.read_checkpoint(tmp_path / "run")["step"] == 8


def test_a_path_with_an_escape_in_it_is_refused():
    with pytest.raises(ValueError, match="backslash"):
        rl.train("ppo", POLE, 8, out="runs\new_run")


def test_a_file_that_another_process_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [1, 2], Path.replace

    def held(self, target):
        if refusals and refusals.pop():
            raise PermissionError
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", held)
    files.write_atomically(tmp_path / "file", lambda opened: opened.write(b"new"))
    assert (tmp_path / "file").read_bytes() == b"new"
