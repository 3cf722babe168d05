"""Short films of agents at play."""

import io
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from rnnrl_lessons.agents.player import Player
from rnnrl_lessons.envs.checking import checked_reset, checked_step
from rnnrl_lessons.figures.style import INK

_MARGIN = 30


def film(player: Any, env: gym.Env, seeds: list[int]) -> list[tuple[np.ndarray, str]]:
    """Play one episode for each seed, in an `env` made with `render_mode="rgb_array"`.

    Returns:
        Each step's picture `[height, width, 3]` and caption. An episode's last tells its return.
    """
    return [frame for seed in seeds for frame in frames_of(player, env, seed)]


def frames_of(player: Any, env: gym.Env, seed: int) -> Iterator[tuple[np.ndarray, str]]:
    """The pictures and captions of one episode, as it is played."""
    (observation, info), reward, total, ended = checked_reset(env, seed=seed), None, 0.0, False
    key = player.agent.packer.mask_key if isinstance(player, Player) else None
    player.reset()
    while not ended:
        yield _picture(env), ""
        action = player.act(observation, reward, *([info.get(key)] if key else []))
        observation, reward, terminated, truncated, info = checked_step(env, action)
        total, ended = total + reward, terminated or truncated
    yield _picture(env), f"return {total:.3g}"


def _picture(env: gym.Env) -> np.ndarray:
    try:
        pixels: object = env.render()
    except NotImplementedError:
        pixels = None
    if not isinstance(pixels, np.ndarray):
        raise ValueError("A film needs an environment whose render() returns an array of pixels.")
    return pixels.astype(np.uint8)


def side_by_side(films: dict[str, list[tuple[np.ndarray, str]]], milliseconds: int = 250) -> bytes:
    """An animated PNG of titled films. One that ends early holds its last picture."""
    height, width, _ = next(iter(films.values()))[0][0].shape
    pages, durations = [], []
    for time in range(max(len(frames) for frames in films.values())):
        page = Image.new(
            "RGB", ((width + _MARGIN) * len(films) + _MARGIN, height + 2 * _MARGIN), "white"
        )
        now = {title: frames[min(time, len(frames) - 1)] for title, frames in films.items()}
        for place, (title, (picture, caption)) in enumerate(now.items()):
            left, pen = _MARGIN + place * (width + _MARGIN), ImageDraw.Draw(page)
            page.paste(Image.fromarray(picture), (left, _MARGIN))
            pen.rectangle((left, _MARGIN, left + width, _MARGIN + height), outline=INK)
            pen.text((left, 6), title, INK, font_size=16)
            pen.text((left, _MARGIN + height + 6), caption, INK, font_size=16)
        pages.append(page)
        pause = time == 0 or any(each[time][1] for each in films.values() if time < len(each))
        durations.append(milliseconds * (4 if pause else 1))
    file = io.BytesIO()
    pages[0].save(file, "png", save_all=True, append_images=pages[1:], duration=durations, loop=0)
    return file.getvalue()
