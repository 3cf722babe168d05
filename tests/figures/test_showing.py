import io
from types import SimpleNamespace

import gymnasium as gym
import matplotlib
import numpy as np
import pytest
from PIL import Image

from rnnrl_lessons import figures
from rnnrl_lessons.figures import explorers, style


def test_a_picture_is_opaque_and_leaves_matplotlib_alone():
    before = dict(matplotlib.rcParams)
    picture = Image.open(io.BytesIO(style.to_png(figures.subplots()[0])))
    assert picture.convert("RGBA").getpixel((0, 0)) == (255, 255, 255, 255)
    assert dict(matplotlib.rcParams) == before


def test_alt_text_is_required():
    with pytest.raises(ValueError, match="alt must say"):
        figures.show_png(b"", alt=" ")


def test_a_curve_is_the_mean_of_its_seeds_and_skips_empty_stretches():
    seeds = [{"step": [1, 2, 30], "return": [0, 2, 5]}, {"step": [5, 25], "return": [3, 9]}]
    (ax,) = figures.learning_curves({"both": seeds}, bins=3).axes
    assert ax.lines[0].get_xydata().tolist() == [[5, 2], [25, 7]]
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1, 3, 5, 9}
    with pytest.raises(ValueError, match="no finished episode"):
        figures.learning_curves({"short": {"step": [], "return": []}})


def test_every_slider_of_the_sequence_explorer_redraws_it(monkeypatch):
    shown = []
    for module in ("IPython.display", "IPython.core.display_functions"):
        monkeypatch.setattr(f"{module}.display", lambda thing, **_: shown.append(thing))
    figures.sequence_explorer()
    for slider in reversed(shown[0].children):
        before = shown[-1]["image/png"]
        slider.value -= 1
        assert shown[-1]["image/png"] != before, slider.description


def test_each_seed_is_a_dot_on_its_own_row_and_labels_stay_text():
    (ax,) = figures.seed_dots({"$a$": [3, 1], "b": [7, 8, 9]}, "return").axes
    dots = [each.get_offsets().round().tolist() for each in ax.collections]
    assert dots == [[[3, 0], [1, 0]], [[7, 1], [8, 1], [9, 1]]]
    assert not ax.get_yticklabels()[0].get_parse_math()


def test_random_episodes_have_the_lengths_asked_for():
    starts = explorers.random_starts(200, 3, 2, 4)
    for column in starts.T:
        assert set(column.nonzero()[:, 0].diff().tolist()) == {2, 3, 4}


def test_a_film_shows_every_step_and_each_return():
    env = gym.make("rnnrl/TMaze-v0", length=2, render_mode="rgb_array")
    actions = iter([0, 0, 1] * 4)  # right, right, up
    player = SimpleNamespace(reset=lambda: None, act=lambda observation, reward: next(actions))
    frames = figures.film(player, env, seeds=[0, 2])
    assert [caption for _, caption in frames] == [*[""] * 3, "return 0", *[""] * 3, "return 1"]
    movie = Image.open(io.BytesIO(figures.side_by_side({"all": frames, "half": frames[:4]})))
    assert movie.n_frames == 8 and np.array(movie).shape[1] > 2 * frames[0][0].shape[1]
    movie.seek(5)  # "half" has ended, and its caption must not slow the other down
    assert movie.info["duration"] == 250


def test_evaluations_are_not_labelled_as_training():
    evaluations = {"step": [1, 2], "return": [3, 4]}
    logs = evaluations, evaluations | {"length": [1, 1]}
    labels = [figures.learning_curves({"a": log}).axes[0].get_ylabel() for log in logs]
    assert labels == ["return", "return while training"]
