"""Film one episode as a GIF."""

from itertools import islice
from pathlib import Path

import gymnasium as gym
from PIL import Image

from rnnrl_lessons.agents.player import Player
from rnnrl_lessons.envs.making import env_seeds
from rnnrl_lessons.figures.animation import frames_of
from rnnrl_lessons.support.seeding import seeded

_MOST_STEPS = 1000


def film(player: Player, env: gym.Env, seed: int, file: Path) -> None:
    """Play from the first of the starts that `evaluate` uses for `seed`."""
    played = islice(frames_of(player, env, env_seeds(seed, 1, purpose=1)[0]), _MOST_STEPS + 1)
    with seeded(seed, player.agent.device):
        frames = [Image.fromarray(p).quantize(256, Image.Quantize.FASTOCTREE) for p, _ in played]
    # Browsers slow a GIF down if its frames are shorter than 20 ms.
    duration = max(20, 1000 / (env.metadata.get("render_fps") or 30))
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
