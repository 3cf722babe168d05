"""nbval does not compare pictures, so read the diagrams back from their cells and marks."""

import pytest
import torch
from matplotlib.colors import to_rgb

from rnnrl_lessons.figures import diagrams, grids

# Column 0 holds A0 A1 B2 B3. Column 1 begins mid-episode, and holds C0 C1 C2 D3.
STARTS = torch.tensor([[1, 0], [0, 0], [1, 0], [0, 1]]).bool()


def read(ax):
    """The grid as lines of text: a label, // for padding, ## for a blank step."""
    cells = {}
    for patch in ax.patches:
        x, y = map(round, patch.get_center())
        cells[y, x] = "##" if patch.get_gid() == "blank" else "//" if patch.get_hatch() else "??"
    for text in (text for text in ax.texts if text.get_text()):
        x, y = map(round, text.get_position())
        cells[y, x] = text.get_text()
    height, width = (max(axis) + 1 for axis in zip(*cells))
    rows = [[cells.get((y, x), "  ") for x in range(width)] for y in range(height)]
    return [" ".join(row).rstrip() for row in rows]


def marked(ax, kind):
    """The labels of the steps that carry a mark."""
    (line,) = (line for line in ax.lines if line.get_gid() == kind)
    labels = {tuple(map(round, text.get_position())): text.get_text() for text in ax.texts}
    return sorted(labels[round(x + 0.2), round(y + 0.2)] for x, y in line.get_xydata())


def test_rollout():
    (ax,) = diagrams.rollout(STARTS).axes
    assert read(ax) == ["A0 C0", "A1 C1", "B2 C2", "B3 D3"]
    assert (marked(ax, "zeroed"), marked(ax, "stored")) == (["A0", "B2", "D3"], ["C0"])
    assert len({patch.get_facecolor() for patch in ax.patches}) == 4


def test_acting_carries_no_state_into_a_start():
    acting, learning = diagrams.acting_and_learning(STARTS).axes
    assert read(acting)[::2] == read(learning)
    arrows = [text.xy for text in acting.texts if not text.get_text()]
    assert sorted(arrows) == [(0, 1.5), (0, 5.5), (1, 1.5), (1, 3.5)]


def test_cut_and_pad():
    ax = diagrams.cut_and_pad(STARTS).axes[1]
    assert read(ax) == ["A0 B2 C0 D3", "A1 B3 C1 //", "// // C2 //"]
    assert "33% padding" in ax.get_title()


def test_blank_steps():
    starts = STARTS.clone()
    starts[1, 1] = True
    ax = diagrams.blank_steps(starts).axes[1]
    assert read(ax) == ["A0 C0", "A1 ##", "## D1", "B2 D2", "B3 ##", "// E3"]


def test_rotated_minibatches():
    _, flat, rotated, padded = diagrams.rotated_minibatches(STARTS, 4, 1).axes
    assert read(flat) == ["A0 A1 B2 B3 C0 C1 C2 D3"]
    assert read(rotated) == ["A1 B2 B3 C0 C1 C2 D3 A0"]
    assert read(padded) == ["A1 B2 C0    C1 D3 A0", "// B3 //    C2 // //"]
    assert marked(rotated, "stored") == marked(padded, "stored") == ["A1", "C0", "C1"]
    assert "33% padding" in padded.get_title()


def test_a_rollout_too_large_to_read_is_refused():
    with pytest.raises(ValueError, match="a corner"):
        diagrams.rollout(torch.zeros(128, 16, dtype=torch.bool))


def test_neighbouring_episodes_differ_in_grey():
    greys = torch.tensor([to_rgb(colour) for colour in grids.EPISODE_COLOURS]) @ torch.tensor(
        [0.299, 0.587, 0.114]
    )
    assert greys.min() > 0.6 and greys.diff().abs().min() > 0.1


def test_the_loops_frames_show_the_state_cleared_and_then_stepped():
    inputs, starts = torch.tensor([[1], [10]]), torch.tensor([[False], [True]])
    frames = diagrams.loop_steps(inputs, starts).values()
    shown = [
        [[text.get_text() for text in ax.texts if text.get_text()] for ax in f.axes[1:]]
        for f in frames
    ]
    assert shown == [[["5"], []], [["5"], ["6"]], [["5", "0"], ["6"]], [["5", "0"], ["6", "10"]]]


def test_every_stage_of_the_minibatches_holds_each_step_once():
    starts = torch.tensor([[1, 0, 0, 0], [0, 0, 1, 0]]).bool().T
    for figure in list(diagrams.minibatch_stages(starts, 2).values())[2:]:
        before, after = (sorted(text.get_text() for text in ax.texts) for ax in figure.axes)
        assert before == after and len(after) == 8
