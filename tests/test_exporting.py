"""`export` checks itself on made-up steps. Here the file plays real episodes beside the player."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toys import Sampled, collect, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons.agents import AGENTS

VECTOR = spaces.Box(10, 20, (3,))
NESTED = spaces.Dict(
    picture=spaces.Box(0, 255, (6, 6, 3), np.uint8),
    more=spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiBinary(2)]),
)
ODD_BOX = spaces.Box(np.array([[2, -1.0]]), np.array([[7, 0.5]]), dtype=np.float64)
SEVERAL = spaces.MultiDiscrete([2, 3], start=[1, -1])
MASKED = {"action_mask": "legal"}
CASES = [
    ("ppo", VECTOR, spaces.Discrete(3, start=-1), {"layers": 2, "previous_reward": True}),
    ("ppo", NESTED, SEVERAL, {"memory": "lru", "critic_info": "legal", "critic_info_size": 5}),
    ("ppo", spaces.Discrete(4), ODD_BOX, {"memory": "transformer", "context": 3}),
    ("ppo", VECTOR, ODD_BOX, {"memory": "hybrid"}),
    ("drqn", VECTOR, SEVERAL, {"memory": "gru", **MASKED}),
    ("sac", spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2), {"memory": "stack"}),
    ("sac", VECTOR, ODD_BOX, {"memory": "none"}),
    ("sac", VECTOR, ODD_BOX, {"memory": "traces"}),
    ("td3", VECTOR, ODD_BOX, {"memory": nn.RNN, "encoder": lambda space: nn.Linear(3, 2)}),
]


class Masking(Sampled):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"legal": np.array([1, 0, 0, 1, 1], bool)}

    def step(self, action):
        return *super().step(action)[:4], {"legal": np.array([1, 1, 1, 0, 1], bool)}


@pytest.mark.parametrize(("algorithm", "seen", "actions", "settings"), CASES)
def test_the_file_plays_as_the_player_does(tmp_path, algorithm, seen, actions, settings):
    agent = make_agent(AGENTS[algorithm], lambda: Masking(seen, actions), **settings)
    collect(agent, lambda: Masking(seen, actions), 9, normalize=True)
    rl.export(agent, file := tmp_path / "policy.onnx")
    assert agent.training and list(tmp_path.iterdir()) == [file]
    assert b".py" not in file.read_bytes() and str(Path.cwd()).encode() not in file.read_bytes()
    session, env, player = (
        onnxruntime.InferenceSession(file),
        Masking(seen, actions),
        agent.player(),
    )
    shapes = {each.name: each.shape for each in session.get_inputs()}
    for seed in range(2):
        (observation, info), state = (
            env.reset(seed=seed),
            np.zeros((1, shapes["state"][1]), np.float32),
        )
        player.reset()
        for _ in range(5):
            given = {"observation": observation, "reward": np.float32(3)}
            if seen is NESTED:
                given["observation.picture"] = observation["picture"]
                given["observation.more.0"], given["observation.more.1"] = observation["more"]
            given |= {"action_mask": info["legal"], "state": state[0]}
            action, state = session.run(None, {name: given[name][None] for name in shapes})
            expected = player.act(
                observation, 3, given["action_mask"] if "action_mask" in shapes else None
            )
            np.testing.assert_allclose(action[0], expected, atol=1e-4)
            observation, *_, info = env.step(action[0])
    batch = {name: np.stack([given[name]] * 3) for name in shapes}
    batch["state"][1] = 0  # the columns must not affect each other
    for ours, expected in zip(session.run(None, batch), (action, state)):
        np.testing.assert_allclose(ours[::2], expected.repeat(2, 0), atol=1e-4)


def test_a_file_that_plays_otherwise_is_not_written(tmp_path):
    class Unfaithful(nn.Module):
        def forward(self, x):
            return x + torch.onnx.is_in_onnx_export()

    agent = make_agent(
        AGENTS["ppo"], lambda: Sampled(VECTOR, ODD_BOX), encoder=lambda _: Unfaithful()
    )
    with pytest.raises(ValueError, match="differs from the player's"):
        rl.export(agent, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_the_file_clips_an_outlier_as_the_player_does(tmp_path):
    agent = make_agent(AGENTS["ppo"], lambda: Sampled(VECTOR, ODD_BOX), memory="gru")
    agent.trunks["actor"].memory.rnn.weight_ih_l0.data *= 0.05  # so that no gate is saturated
    rl.export(agent, file := tmp_path / "policy.onnx")
    player, outlier = agent.player(), np.float32([1000, -1000, 0])
    given = {"observation": outlier[None], "state": np.zeros((1, 8), np.float32)}
    player.act(outlier)
    state = onnxruntime.InferenceSession(file).run(None, given)[1]
    np.testing.assert_allclose(state[:, :5], player.state, atol=1e-5)


def test_text_is_exported_and_names_that_collide_are_refused(tmp_path):
    def agent(**parts):
        return make_agent(AGENTS["ppo"], lambda: Sampled(spaces.Dict(parts), ODD_BOX))

    rl.export(agent(word=spaces.Text(3), more=spaces.OneOf([VECTOR, SEVERAL])), tmp_path / "a.onnx")
    with pytest.raises(ValueError, match="both be the input 'observation.a.b'"):
        rl.export(agent(**{"a.b": VECTOR, "a": spaces.Dict(b=VECTOR)}), tmp_path / "b.onnx")
    assert [file.name for file in tmp_path.iterdir()] == ["a.onnx"]
