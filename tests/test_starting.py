"""What `init=` takes over, and what a run's folder records when its task or files change."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import BOX, TINY, Clock, Sampled, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons import runs
from rnnrl_lessons.agents import AGENTS, DRQN, PPO, SAC
from rnnrl_lessons.runs.starting import copied_agent

CORRIDOR = "rnnrl/Corridor-v0"


class Telling(Clock):
    def reset(self, **options):
        return super().reset(**options)[0], {"truth": [1, 2]}

    def step(self, action):
        return *super().step(action)[:4], {"truth": [self.time, 2]}


def other_value(field):
    default, rules = field.default, field.metadata
    if rules["words"] and rules["kind"] in (str, object):
        return next(word for word in rules["words"] if word != default)
    if rules["kind"] is bool:
        return default is False
    if rules["kind"] is tuple:
        return (3,)
    if rules["kind"] is int:
        return 2 * (default or 1)
    return (default or 1) / 2 if rules["kind"] is float else None


@pytest.mark.parametrize("algorithm", AGENTS)
@pytest.mark.parametrize("memory", ["lstm", "stack", "transformer"])
def test_a_setting_that_changes_the_first_weights_says_what_init_does_with_it(algorithm, memory):
    def weights(**settings):
        torch.manual_seed(0)
        actions = spaces.Discrete(2) if algorithm == "drqn" else BOX
        settings = {"memory": memory, "hidden_size": 4, **settings}
        return AGENTS[algorithm](Clock.observation_space, actions, **settings).state_dict()

    before = weights()
    for field in fields(AGENTS[algorithm].settings_class):
        if field.metadata.get("init") != "applied" or field.name.startswith(
            ("critic", "state_every")
        ):
            continue  # the critic's settings make a new critic
        after = weights(**{field.name: other_value(field)})
        assert after.keys() == before.keys(), field.name
        changed = {name for name in before if not torch.equal(before[name], after[name])}
        assert changed == {field.metadata["resets"]} - {""}, field.name


def test_a_time_scale_is_warned_of_and_first_noise_is_applied():
    def env():
        return Clock(action_space=BOX)

    old = make_agent(PPO, env)
    with pytest.warns(UserWarning, match="time_scale=2000.0 has no effect"):
        new = copied_agent(PPO, env(), {"time_scale": 2000, "initial_std": 0.1}, old)
    assert new.log_std.exp().item() == pytest.approx(0.1)
    with warnings.catch_warnings(action="error"):
        assert copied_agent(PPO, env(), {"time_scale": 33}, old).log_std == old.log_std
    new = copied_agent(SAC, env(), {"temperature": 3}, make_agent(SAC, env))
    assert new.log_temperature.exp().item() == pytest.approx(3)


def test_the_scale_of_the_rewards_is_the_new_tasks():
    def rich():
        return gym.wrappers.TransformReward(Clock(), lambda reward: 1000 * reward)

    tuned = rl.train("ppo", Clock, 64, init=rl.train("ppo", rich, 64, **TINY))
    assert (
        tuned.agent.reward_scale.divisor
        == rl.train("ppo", Clock, 64, **TINY).agent.reward_scale.divisor
    )


@pytest.mark.parametrize("saved", [False, True])
def test_what_was_frozen_stays_frozen_through_a_file_and_a_resume(tmp_path, saved):
    old = make_agent(PPO, Clock, **TINY)
    old.trunks["actor"].requires_grad_(False)
    rl.save(old, tmp_path / "old.pt")
    rl.train("ppo", Clock, 32, init=tmp_path / "old.pt" if saved else old, out=tmp_path / "run")
    new = rl.resume(tmp_path / "run", Clock, steps=64).agent
    for name, weights in new.named_parameters():
        assert torch.equal(weights, old.get_parameter(name)) == name.startswith("trunks.actor"), (
            name
        )


def test_targets_start_as_copies():
    old = make_agent(DRQN, Clock)
    new = copied_agent(DRQN, Clock(), {}, old)
    assert not torch.equal(old.target_head[0].weight, old.q_head[0].weight)
    assert torch.equal(new.target_head[0].weight, old.q_head[0].weight)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"critic_info": "truth"}),
        ({"critic_info": "truth"}, {"critic_info": None}),
        ({"critic": "shared"}, {"critic": "separate", "critic_info": "truth"}),
        ({}, {"critic": "shared"}),
    ],
)
def test_other_settings_of_the_critic_make_a_new_one(capsys, before, after):
    old = rl.train("ppo", Telling, 16, **TINY, **before).agent
    new = rl.train("ppo", Telling, 16, seed=1, init=old, learning_rate=0, **after).agent
    assert "the actor is copied and the critic is new" in capsys.readouterr().out
    for name, same in (("policy_head.2.weight", True), ("value_head.2.weight", False)):
        assert torch.equal(new.get_parameter(name), old.get_parameter(name)) == same
    assert new.packer.critic_size == (2 if after.get("critic_info") else 0)


def corridor_run(folder):
    options = TINY | {"eval_every": 16, "eval_episodes": 2, "env_kwargs": {"length": 1}}
    rl.train("ppo", CORRIDOR, 16, out=folder, **options)
    return (folder / "best.pt").read_bytes()


@pytest.mark.parametrize("task", [{"env_kwargs": {"length": 2}}, {"env": "Other-v0"}])
def test_resuming_on_another_task_starts_the_record_again(tmp_path, monkeypatch, task):
    monkeypatch.setitem(gym.registry, "Other-v0", gym.spec(CORRIDOR))
    best = corridor_run(tmp_path)
    with pytest.warns(UserWarning, match="earlier task. It is now best-1.pt"):
        rl.resume(tmp_path, steps=32, **task)
    assert (tmp_path / "best-1.pt").read_bytes() == best
    for plan in (runs.read_checkpoint(tmp_path / name)["plan"] for name in ("", "best.pt")):
        assert task.items() <= plan.items()
    assert task.items() <= json.loads((tmp_path / "settings.json").read_text())["plan"].items()


def test_naming_the_same_task_again_keeps_the_record(tmp_path):
    corridor_run(tmp_path)
    rl.resume(tmp_path, CORRIDOR, steps=32, env_kwargs={"length": np.int64(1)})
    assert not (tmp_path / "best-1.pt").exists()


@pytest.mark.parametrize("cut_short", [False, True])
def test_a_foreign_or_damaged_best_is_set_aside(tmp_path, cut_short):
    corridor_run(tmp_path)
    rl.save(rl.load(tmp_path), best := tmp_path / "best.pt")
    best.write_bytes(theirs := best.read_bytes()[: 100 if cut_short else None])
    (tmp_path / "best-1.pt").write_text("older")
    with pytest.warns(UserWarning, match="It is now best-2.pt"):
        assert rl.resume(tmp_path, steps=32).step == 32
    assert (tmp_path / "best-2.pt").read_bytes() == theirs and rl.load(best)
    assert (tmp_path / "best-1.pt").read_text() == "older"


def test_of_several_writers_one_whole_file_wins(tmp_path):
    agent = make_agent(PPO, Clock)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: rl.save(agent, tmp_path / "agent.pt"), range(24)))
    assert [file.name for file in tmp_path.iterdir()] == ["agent.pt"] and rl.load(
        tmp_path / "agent.pt"
    )


@pytest.mark.parametrize("shape", [(4, 20, 24, 3), (4, 3, 20, 24)])
def test_stacked_colour_frames_get_a_cnn_unless_they_were_stored_without(tmp_path, shape):
    def env():
        return Sampled(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))

    (cnn,) = rl.train("ppo", env, 16, **TINY).agent.trunks["actor"].encoder.networks
    seen = []
    cnn.layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    cnn(frames := torch.randn(1, *shape))
    green = frames[0, 2, ..., 1] if shape[-1] == 3 else frames[0, 2, 1]
    assert seen[0].shape == (1, 12, 20, 24) and torch.equal(seen[0][0, 7], green)

    rl.save(make_agent(PPO, env, quirks=("flat_stacks",)), file := tmp_path / "old.pt")
    data = torch.load(file)
    del data["agent"]["settings"]["quirks"], data["agent"]["frozen"]
    torch.save(data | {"format": 2}, file)
    assert rl.load(file).trunks["actor"].encoder is None


@pytest.mark.parametrize("algorithm", ["ppo", "drqn", "sac"])
def test_a_mask_inside_a_dict_observation_is_found(algorithm):
    class Board(Clock):
        observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3))

        def __init__(self):
            super().__init__(action_space=spaces.Discrete(3))

        def step(self, action):
            assert action == self.legal
            return super().step(action)

        def observe(self):
            self.legal = self.np_random.integers(3)
            return {"action_mask": np.int8(np.arange(3) == self.legal)}

    more = {} if algorithm == "ppo" else {"warmup": 32}
    agent = rl.train(algorithm, Board, 96, action_mask="action_mask", **more).agent
    assert rl.evaluate(agent, Board, 3).tolist() == [6, 6, 6]
    assert agent.player().act({"action_mask": np.int8([0, 0, 1])}) == 2


def test_an_agent_that_has_learned_plays_no_random_warm_up():
    taken = []

    class Noting(Clock):
        def step(self, action):
            taken.append(action)
            return super().step(action)

    old = make_agent(AGENTS["drqn"], Clock, epsilon=0, warmup=60)
    with torch.no_grad():
        old.q_head[-1].bias[1] = 99
    rl.train("drqn", Noting, 63, init=old)
    assert taken == [1] * 63
