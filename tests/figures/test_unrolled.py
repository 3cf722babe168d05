"""The diagrams of a network through time, and of its wiring."""

import pytest
import torch

from rnnrl_lessons.figures import Chain, through_time, wiring

STARTS = torch.tensor([0, 0, 1, 0, 0, 0]).bool()


@pytest.mark.parametrize(
    ("options", "inputs", "links"),
    [
        ({"losses": [5]}, [2, 3, 4, 5], [3, 4, 5]),
        ({"losses": [1, 3]}, [0, 1, 2, 3], [1, 3]),
        ({"losses": [5], "detached": [4]}, [4, 5], [5]),
        ({"losses": [5], "stored": [3]}, [3, 4, 5], [4, 5]),
        ({"losses": [5], "zeroed": [5]}, [5], []),
        ({"losses": [0, 5], "burn_in": 4}, [4, 5], [5]),
        ({"losses": [3, 5], "mask": torch.arange(6) < 4}, [2, 3], [3]),
        ({}, [], []),
    ],
)
def test_the_gradient_is_drawn_as_far_as_it_gets(options, inputs, links):
    chain = Chain(STARTS, **options)
    assert [found.nonzero()[:, 0].tolist() for found in chain.gradient()] == [inputs, links]
    arrows = [each for each in through_time(chain).axes[0].texts if each.get_gid() == "gradient"]
    assert [round(each.xy[0]) for each in arrows if each.xy[1] < -0.5] == inputs
    assert [round(each.xy[0]) + 1 for each in arrows if each.xy[1] == each.xyann[1]] == links


def test_a_start_outranks_a_stored_state_and_the_legend_names_only_what_is_drawn():
    figure = through_time(Chain(STARTS, inputs=torch.arange(6) / 2, stored=[0, 2], detached=[4]))
    marks = [(line.get_gid(), round(line.get_xdata()[0] + 0.5)) for line in figure.axes[0].lines]
    assert marks == [("stored", 0), ("zeroed", 2), ("detached", 4)]
    words = [text.get_text() for text in figure.legends[0].get_texts()]
    assert words == ["zeroed state", "stored state", "detach"]
    assert "2.5" in [text.get_text() for text in figure.axes[0].texts]
    with pytest.raises(ValueError, match="one column"):
        through_time(Chain(STARTS[:, None]))


def test_an_arrow_joins_the_boxes_that_it_names():
    boxes = {"x\n[T, B]": (0, 0, "data"), "LSTM": (2, 1, "memory")}
    (arrow,) = (t for t in wiring(boxes, [("x", "LSTM", "in")]).axes[0].texts if hasattr(t, "xy"))
    assert (arrow.xyann, arrow.xy) == ((0, 0), (2, 1))


def test_episodes_can_change_the_colour_without_clearing_the_state():
    def drawn(chain):
        ax = through_time(chain).axes[0]
        return [box.get_facecolor() for box in ax.patches], len(ax.lines)

    colours, circles = drawn(Chain(STARTS))
    assert circles == 1 and len(set(colours)) == 2
    assert drawn(Chain(torch.zeros(6, dtype=torch.bool), episodes=STARTS.cumsum(0))) == (colours, 0)
