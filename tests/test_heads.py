import torch
from torch import distributions as d

from rnnrl_lessons.heads import Categorical, Gaussian, Twins, squashed_sample


def test_categorical_agrees_with_torch():
    torch.manual_seed(0)
    logits = torch.randn(4, 3, 7)
    ours = Categorical(logits, [2, 5])
    theirs = [d.Categorical(logits=part) for part in logits.split([2, 5], -1)]
    actions = ours.sample()
    expected = theirs[0].log_prob(actions[..., 0]) + theirs[1].log_prob(actions[..., 1])
    torch.testing.assert_close(ours.log_prob(actions), expected)
    torch.testing.assert_close(ours.entropy(), theirs[0].entropy() + theirs[1].entropy())
    assert torch.equal(ours.mode(), torch.stack([each.mode for each in theirs], -1))


def test_categorical_samples_with_its_probabilities():
    torch.manual_seed(0)
    probs = torch.tensor([0.1, 0.0, 0.6, 0.3])
    draws = Categorical(probs.log().expand(20_000, 4), [4]).sample()
    torch.testing.assert_close(draws.bincount() / 20_000, probs, atol=0.015, rtol=0)


def test_gaussians_agree_with_torch():
    torch.manual_seed(0)
    mean, log_std = torch.randn(4, 3, 2).double() / 2, torch.tensor([-1.0, -0.3]).double()
    ours, normal = Gaussian(mean, log_std), d.Normal(mean, log_std.exp())
    actions = ours.sample()
    torch.testing.assert_close(ours.log_prob(actions), normal.log_prob(actions).sum(-1))
    torch.testing.assert_close(ours.entropy(), normal.entropy().sum(-1))
    actions, log_probs = squashed_sample(torch.cat([mean, log_std.expand_as(mean)], -1))
    squashed = d.TransformedDistribution(normal, d.TanhTransform())
    torch.testing.assert_close(log_probs, squashed.log_prob(actions).sum(-1))


def test_twins_are_two_plain_networks():
    torch.manual_seed(0)
    twins, x = Twins(3, (4,), 2), torch.randn(5, 6, 3, requires_grad=True)
    for weights in twins.parameters():
        weights.data.normal_()
    for i in range(2):
        hidden = (x @ twins.weight0[i] + twins.bias0[i]).relu()
        torch.testing.assert_close(twins(x)[i], hidden @ twins.weight1[i] + twins.bias1[i])
    twins(x, frozen=True).sum().backward()
    assert x.grad.any() and all(weights.grad is None for weights in twins.parameters())


def test_normalised_twins_do_not_grow_with_their_input():
    torch.manual_seed(0)
    x = torch.randn(5, 3)
    normalised, plain = Twins(3, (8, 8), 1, layer_norm=True), Twins(3, (8, 8), 1)
    torch.testing.assert_close(normalised(100 * x), normalised(x), atol=1e-3, rtol=0)
    torch.testing.assert_close(plain(100 * x), 100 * plain(x), atol=1e-3, rtol=0)
