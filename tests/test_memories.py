import pytest
import torch
from torch import nn

from rnnrl_lessons.memories import make_memory

KINDS = {
    "lstm": {"kind": "lstm"},
    "deep lstm": {"kind": "lstm", "layers": 4},  # as many layers as columns
    "gru": {"kind": "gru"},
    "deep gru": {"kind": "gru", "layers": 2},
    "lru": {"kind": "lru"},
    "deep lru": {"kind": "lru", "layers": 2},
    "hybrid": {"kind": "hybrid"},
    "deep hybrid": {"kind": "hybrid", "layers": 2},
    "traces": {"kind": "traces"},
    "stack": {"kind": "stack", "frames": 3},
    "stack of one": {"kind": "stack", "frames": 1},
    "transformer": {"kind": "transformer", "context": 6},
    "deep transformer": {"kind": "transformer", "context": 3, "layers": 3, "hidden_size": 8},
    "transformer of one": {"kind": "transformer", "context": 1},
    "none": {"kind": "none"},
    "own rnn": {"kind": nn.RNN},
    "projected": {"kind": lambda i, h: nn.LSTM(i, h, 2, batch_first=True, proj_size=2)},
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.fixture(params=KINDS)
def case(request):
    torch.manual_seed(0)
    memory = make_memory(input_size=3, **{"hidden_size": 5} | KINDS[request.param])
    starts = torch.zeros(9, 4, dtype=torch.bool)
    starts[0, 0] = starts[4, 1] = starts[5, 1] = starts[8, 2] = True
    warm = torch.zeros(4, memory.state_size)
    with torch.no_grad():
        _, warm = memory(torch.randn(3, 4, 3), warm, torch.zeros(3, 4, dtype=torch.bool))
    return memory, torch.randn(9, 4, 3), warm, starts


@pytest.mark.parametrize("chunk", [1, 2, 4])
def test_step_by_step_equals_chunks_equals_whole(case, chunk):
    memory, inputs, state, starts = case
    whole, final = memory(inputs, state, starts)
    assert whole.shape == (9, 4, memory.output_size)
    assert final.shape == (4, memory.state_size)
    parts = []
    for x, start in zip(inputs.split(chunk), starts.split(chunk)):
        features, state = memory(x, state, start)
        parts.append(features)
    torch.testing.assert_close(torch.cat(parts), whole)
    torch.testing.assert_close(state, final)


def test_a_start_equals_a_zero_state_and_columns_stay_apart(case):
    memory, inputs, state, starts = case
    whole, _ = memory(inputs, state, starts)
    never = torch.zeros(9, 1, dtype=torch.bool)
    fresh, _ = memory(inputs[5:, 1:2], torch.zeros_like(state[:1]), never[5:])
    torch.testing.assert_close(fresh, whole[5:, 1:2])
    alone, _ = memory(inputs[:, 3:], state[3:], never)
    torch.testing.assert_close(alone, whole[:, 3:])


def test_features_begin_with_the_input_and_a_state_is_used(case):
    memory, inputs, state, starts = case
    features, _ = memory(inputs, state, starts)
    assert torch.equal(features[..., :3], inputs)
    cold, _ = memory(inputs, torch.zeros_like(state), starts)
    assert torch.equal(cold[0, 3], features[0, 3]) == (memory.state_size == 0)


def test_infinity_does_not_outlive_its_episode(case):
    memory, inputs, state, starts = case
    inputs[2, 1] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    features, final = memory(inputs, state, starts)
    assert features[4:].isfinite().all() and final.isfinite().all()


def test_stack_by_hand():
    inputs = torch.tensor([5.0, 6, 7, 8]).view(4, 1, 1)
    starts = torch.tensor([True, False, False, True]).view(4, 1)
    features, _ = make_memory("stack", 1, frames=2)(inputs, torch.ones(1, 2), starts)
    assert features[:, 0].tolist() == [[5, 1, 0, 0], [6, 1, 5, 1], [7, 1, 6, 1], [8, 1, 0, 0]]


@pytest.mark.parametrize("kind", ["lstm", "gru", "lru", "hybrid"])
def test_an_untrained_memory_still_holds_a_cue_after_ten_steps(kind):
    torch.manual_seed(0)
    memory, inputs = make_memory(kind, 1, 32), torch.zeros(11, 2, 1)
    inputs[0, :, 0] = torch.tensor([1.0, -1])
    features, _ = memory(inputs, torch.zeros(2, memory.state_size), torch.zeros(11, 2) > 0)
    gap = (features[:, 0, 1:] - features[:, 1, 1:]).norm(dim=-1)
    assert gap[10] > 0.03 * gap[0]


def test_the_hybrid_alone_writes_a_first_input_unlike_the_same_input_later():
    def written_first_and_second(kind):
        """With keep gates near 1 and a constant input, a sum grows by what is written."""
        torch.manual_seed(0)
        memory = make_memory(kind, 1, 1, time_scale=1e6)
        ones, start = torch.ones(1, 1, 1), torch.ones(1, 1, dtype=torch.bool)
        _, first = memory(ones, torch.zeros(1, memory.state_size), start)
        _, second = memory(ones, first, ~start)
        return first[0, 0].item(), (second - first)[0, 0].item()

    first, second = written_first_and_second("hybrid")
    assert abs(first - second) > 0.3 * max(abs(first), abs(second))
    first, second = written_first_and_second("lru")  # its first unit does not turn
    assert first == pytest.approx(second, rel=1e-3)


def test_gated_sums_count():
    sums = make_memory("hybrid", 1, 1, time_scale=1e6).sums
    with torch.no_grad():
        sums.value.weight.copy_(torch.tensor([[10.0, 0]]))
        sums.value.bias.zero_()
        sums.write.bias.fill_(torch.tensor(0.1).logit())
    inputs = nn.functional.pad(torch.tensor([1.0, 1, 0, 1, 0, 1, 1]).view(7, 1, 1), (0, 1))
    _, total = sums(inputs, torch.full((1, 1), 9.0), torch.arange(7)[:, None] == 1)
    assert total.item() == pytest.approx(4, abs=1e-3)


def test_traces_by_hand():
    """A first input of 0 leaves traces of 0, which must not pass for a fresh state."""
    memory, starts = make_memory("traces", 1), torch.zeros(1, 1, dtype=torch.bool)
    state, seen = torch.zeros(1, memory.state_size), []
    for x in (0.0, 10.0, 0.0):
        _, state = memory(torch.tensor([[[x]]]), state, starts)
        seen.append(state[0, 1:].tolist())
    assert seen[1] == pytest.approx([10, 2, 0.5, 0.1], abs=1e-5)
    assert seen[2] == pytest.approx([0, 1.6, 0.475, 0.099], abs=1e-5)
    assert memory(torch.full((1, 1, 1), 7.0), state, ~starts)[1][0, 1:].allclose(torch.tensor(7.0))


def test_whitened_traces_show_a_faint_velocity_in_any_units():
    torch.manual_seed(0)
    velocities = torch.randn(30, 200, 1)
    positions = 5000 + 1000 * (torch.randn(200, 1) + 0.1 * velocities.cumsum(0))
    inputs = nn.functional.pad(positions, (0, 1), value=3)  # beside a constant
    memory, starts = make_memory("traces", 2), torch.zeros(30, 200, dtype=torch.bool)
    state = torch.zeros(200, memory.state_size)
    _, before = memory(inputs, state, starts)
    memory.after_update()
    features, after = memory(inputs, state, starts)
    now, last = features[1:, :, 2], features[1:, :, 4]
    assert torch.equal(before, after), "a stored state must not go stale"
    assert 0.2 < (now - last).std() < 0.8 and features[..., 2:].std((0, 1)).max() < 0.44
    assert torch.stack([(now - last).flatten(), velocities[1:].flatten()]).corrcoef()[0, 1] > 0.7


def test_bad_memories_are_named():
    with pytest.raises(ValueError, match="at most 500 inputs, and there are 501"):
        make_memory("traces", 501)
    with pytest.raises(ValueError, match="'lstn'"):
        make_memory("lstn", 3)
    with pytest.raises(TypeError, match="new module at each call"):
        make_memory(nn.GRU(3, 4), 3)


@pytest.mark.parametrize(("layers", "context"), [(1, 4), (2, 3)])
def test_a_transformer_reads_exactly_its_context_and_no_later_step(layers, context):
    torch.manual_seed(0)
    memory = make_memory("transformer", 2, 8, layers, context=context)
    inputs, starts = torch.randn(12, 2, 2, requires_grad=True), torch.zeros(12, 2, dtype=torch.bool)
    starts[8, 1] = True
    memory(inputs, torch.zeros(2, memory.state_size), starts)[0][9, :, 2:].square().sum().backward()
    reached = [column.nonzero()[:, 0].tolist() for column in inputs.grad.any(-1).T]
    assert reached == [list(range(9 - layers * (context - 1), 10)), [8, 9]]


def test_a_transformer_knows_the_order_of_past_steps():
    torch.manual_seed(0)
    memory, inputs = make_memory("transformer", 1, 8), torch.tensor([[1.0, 2], [2, 1], [0, 0]])
    features, _ = memory(inputs[..., None], torch.zeros(2, memory.state_size), inputs > 9)
    assert not torch.allclose(features[2, 0], features[2, 1], atol=1e-3)


def test_acting_still_runs_an_lstms_hooks_and_checks_its_arguments():
    memory, seen = make_memory("lstm", 3, 4), []
    inputs, state, starts = torch.ones(1, 2, 3), torch.ones(2, 8), torch.zeros(1, 2) > 0
    with pytest.raises(TypeError, match="starts must be torch.bool"):
        memory(inputs, state, starts.float())
    quick = memory(inputs, state, starts)
    memory.rnn.register_forward_hook(lambda *_: seen.append(1))
    torch.testing.assert_close(memory(inputs, state, starts), quick)
    assert seen == [1]


@pytest.mark.parametrize("layers", [1, 2])
def test_a_transformer_gives_the_same_over_many_stretches(layers):
    torch.manual_seed(0)
    memory, inputs = make_memory("transformer", 2, 4, layers, context=5), torch.randn(150, 2, 2)
    starts, state, parts = torch.rand(150, 2) < 0.03, torch.zeros(2, memory.state_size), []
    whole, _ = memory(inputs, state, starts)
    for x, start in zip(inputs.split(50), starts.split(50)):
        features, state = memory(x, state, start)
        parts.append(features)
    torch.testing.assert_close(torch.cat(parts), whole)


def test_a_new_lstm_unit_writes_as_much_as_it_forgets():
    write, keep, _, _ = make_memory("lstm", 1, 8, time_scale=100).rnn.bias_ih_l0.sigmoid().chunk(4)
    torch.testing.assert_close(write + keep, torch.ones(8))
    assert 1 / write.min().item() == pytest.approx(100)


def test_the_hybrids_arrows_keep_their_spread_of_angles():
    angles = make_memory("hybrid", 2, hidden_size=4).lru.angles
    torch.testing.assert_close(angles.detach()[0], torch.pi * torch.arange(8) / 8)
    assert not angles.requires_grad
