"""The two ways to read an image give what their plain definitions do, and are kept with a run."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import TINY, Sampled, collect, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons.agents import PPO
from rnnrl_lessons.images import ImageEncoder, Whitener

PICTURE = spaces.Box(0, 255, (12, 10, 2), np.uint8)
MIXED = spaces.Dict(a=spaces.Box(-5, 5, (2,)), b=PICTURE, c=spaces.Discrete(3))


def mixed():
    return Sampled(MIXED, spaces.Discrete(2))


def test_a_cnn_in_pieces_gives_the_outputs_and_gradients_of_one_call():
    torch.manual_seed(0)
    encoder, images = ImageEncoder(PICTURE.shape, 5), torch.randn(7, *PICTURE.shape)
    encoder.piece = 3
    both = encoder(images), encoder.layers(images.permute(0, 3, 1, 2).contiguous())
    torch.testing.assert_close(*both)
    gradients = [torch.autograd.grad(x.square().sum(), encoder.parameters()) for x in both]
    torch.testing.assert_close(*gradients)


def test_whitened_images_have_the_identity_for_their_covariance():
    torch.manual_seed(0)
    images = (torch.rand(4000, 240) + 3 * torch.rand(4000, 1)) * 60  # brightness outweighs detail
    whitener = Whitener(PICTURE, 3, "auto")
    for part in images.split([7, 3993]):
        whitener.update(part)
    planes = images.view(-1, 12, 10, 2).movedim(-1, 1)
    shrunk = torch.nn.functional.interpolate(planes, (3, 3), mode="bilinear", antialias=True)
    torch.testing.assert_close(whitener.shrink(images), shrunk.flatten(1))
    white = whitener(images).sinh()
    torch.testing.assert_close(white.T.cov(), torch.eye(18), atol=0.06, rtol=0)
    assert white.mean(0).abs().max() < 0.01 and shrunk.flatten(1).T.corrcoef().min() > 0.9


def test_what_has_never_moved_is_not_magnified_without_limit():
    whitener = Whitener(PICTURE, 3, "auto")
    whitener.update(torch.full((5, 240), 80.0))
    np.testing.assert_allclose(whitener(torch.full((1, 240), 81.0)).sinh(), 2, atol=1e-3)


def test_the_rest_of_an_observation_is_as_without_whitening():
    plain, white = (
        make_agent(PPO, mixed, cells=cells, previous_action=False) for cells in (None, 3)
    )
    step = collect(plain, mixed, 5, normalize=True)[-1]
    white.inputs.moments = plain.inputs.moments
    white.inputs.refresh()
    inputs = white.inputs(step.observations, step.actions, step.rewards, step.starts)
    assert inputs.shape[1] == white.inputs.size == 18 + 5
    np.testing.assert_array_equal(
        inputs[:, 18:], np.delete(step.inputs.numpy(), np.s_[2:242], axis=1)
    )


@pytest.mark.parametrize("algorithm", ["ppo", "drqn"])
def test_the_whitening_is_saved_copied_and_exported(algorithm, tmp_path):
    small = TINY if algorithm == "ppo" else {"n_envs": 2, "warmup": 30, "hidden_size": 4}
    run = rl.train(algorithm, mixed, 64, out=tmp_path / "a", cells=3, encoder_size=6, **small)
    (_, whitener), loaded = run.agent.inputs.whiteners[0], rl.load(tmp_path / "a")
    assert whitener.count == 64 and run.agent.updates
    players = [agent.player() for agent in (run.agent, loaded)]
    for player in players:
        player.act(mixed().reset(seed=0)[0])
    np.testing.assert_array_equal(*(player.state for player in players))
    for longer in (
        rl.train(algorithm, mixed, 32, init=run),
        rl.resume(tmp_path / "a", mixed, steps=96),
    ):
        assert longer.agent.inputs.whiteners[0][1].count == 96
    assert whitener.count == 64
    if algorithm == "ppo":
        rl.export(loaded, tmp_path / "policy.onnx")  # it checks the file against the player


@pytest.mark.parametrize(("space", "wide"), [(PICTURE, 9 + 2), (spaces.Box(-1, 1, (3,)), 9)])
def test_encoder_size_is_the_width_of_what_the_memory_reads(space, wide):
    agent = PPO(space, spaces.Discrete(2), encoder_size=9)
    assert agent.trunks["actor"].memory.rnn.input_size == wide


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="at most 2500.*Lower cells"):
        PPO(spaces.Box(0, 255, (84, 84, 3), np.uint8), spaces.Discrete(2), cells=84)
    with pytest.raises(ValueError, match="Set encoder_size and cells to None"):
        PPO(PICTURE, spaces.Discrete(2), cells=3, encoder=lambda space: torch.nn.Flatten())
    with pytest.raises((ValueError, MemoryError), match="encoder_size"):
        PPO(PICTURE, spaces.Discrete(2), encoder_size=10**11)
