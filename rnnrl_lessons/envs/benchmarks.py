"""Tasks from the papers, each a few lines around its real simulator."""

import importlib
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformAction, TransformObservation
from PIL import Image

from rnnrl_lessons.envs.robots import QuickStep


class Flicker(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Replace each observation with zeros, with a given probability."""

    def __init__(self, env: gym.Env, probability: float) -> None:
        if not 0 <= probability <= 1:
            raise ValueError(f"The chance of a blank frame is from 0 to 1, got {probability!r}.")
        gym.utils.RecordConstructorArgs.__init__(self, probability=probability)
        super().__init__(env)
        self.probability = probability

    def observation(self, observation: np.ndarray) -> np.ndarray:
        blank = self.np_random.random() < self.probability
        return np.zeros_like(observation) if blank else observation


def flickering_atari(game: str, blank: float = 0.5, **kwargs: Any) -> gym.Env:
    """An Atari game as Hausknecht and Stone (2015) have it: one grey frame at a time, or a blank.

    An action lasts four frames, and the last of them is shown. Each of its `[42, 40, 1]` pixels is
    the mean of 5 x 4 on the screen. The actions are the game's minimal set, and are not sticky.
    `kwargs` go to `ale_py.AtariEnv`.
    """
    ale = _simulator("ale_py", "ale-py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # no greeting
    options = {"obs_type": "grayscale", "frameskip": 4, "repeat_action_probability": 0} | kwargs
    env = ale.AtariEnv(game, **options)

    def shrink(screen: np.ndarray) -> np.ndarray:
        return np.array(Image.fromarray(screen).reduce((4, 5)))[..., None]

    shape = shrink(np.zeros(env.observation_space.shape, np.uint8)).shape
    space = gym.spaces.Box(0, 255, shape, np.uint8)
    return Flicker(TransformObservation(env, shrink, space), blank)


def memory_maze(size: int = 9, tile_size: int = 8, **kwargs: Any) -> gym.Env:
    """MiniGrid's memory maze, seen as a colour picture of the 3 x 3 tiles ahead.

    The actions are turn left, turn right and step forward. `kwargs` go to MiniGrid's `MemoryEnv`.
    """
    minigrid = _simulator("minigrid", "minigrid")
    env = minigrid.envs.MemoryEnv(size, agent_view_size=3, **kwargs)
    env = minigrid.wrappers.ImgObsWrapper(minigrid.wrappers.RGBImgPartialObsWrapper(env, tile_size))
    return TransformAction(env, int, gym.spaces.Discrete(3))


def robot(name: str, senses: str, **kwargs: Any) -> gym.Env:
    """One of PyBullet's robots with half its senses, as in Ni et al. (2022).

    Args:
        name: `"Hopper"`, `"HalfCheetah"`, `"Walker2D"` or `"Ant"`.
        senses: `"velocities"`, or `"positions"` for all the rest, with the feet's contacts.
    """
    if senses not in ("positions", "velocities"):
        raise ValueError(f"senses must be 'positions' or 'velocities', got {senses!r}.")
    robots = _simulator("pybullet_envs_gymnasium.gym_locomotion_envs", "pybullet-envs-gymnasium")
    env = getattr(robots, f"{name}BulletEnv")(**kwargs)
    if env.render_mode != "human":  # moving a window's camera fails once the first robot is closed
        env.camera_adjust = lambda: None
    if name in ("Hopper", "HalfCheetah", "Walker2D"):
        env = QuickStep(env)
    joints = env.action_space.shape[0]
    kept = np.zeros(env.observation_space.shape, bool)
    kept[3:6] = kept[9 : 8 + 2 * joints : 2] = True  # the body's velocities, then the joints'
    if senses == "positions":
        kept = ~kept
    space = gym.spaces.Box(-5, 5, (int(kept.sum()),), np.float32)  # the simulator clips to this
    return TransformObservation(env, lambda observation: observation[kept], space)


def _simulator(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This task needs its simulator. Run `pip install {package}`."
        ) from error
