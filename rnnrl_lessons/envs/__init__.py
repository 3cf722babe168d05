"""The book's environments. Importing this package registers them with Gymnasium."""

import gymnasium as gym

from rnnrl_lessons.envs.trials import Trials

__all__ = ["Trials"]

for _name, _hidden in (
    ("CartPole-v1", (1, 3)),
    ("Pendulum-v1", (2,)),
    ("MountainCarContinuous-v0", (1,)),
):
    gym.register(
        f"rnnrl/{_name.replace('-', 'NoVel-')}",
        "rnnrl_lessons.envs.tasks:hide",
        max_episode_steps=gym.spec(_name).max_episode_steps,
        kwargs={"task": _name, "indices": _hidden},
    )
gym.register("rnnrl/TMaze-v0", "rnnrl_lessons.envs.tasks:TMaze")
gym.register("rnnrl/Corridor-v0", "rnnrl_lessons.envs.tasks:Corridor")
for _name in ("Value", "Discount", "TimeLimit", "Memory", "Reset", "LongMemory"):
    gym.register(f"rnnrl/Probe{_name}-v0", f"rnnrl_lessons.envs.probes:{_name}")

_BENCHMARKS = "rnnrl_lessons.envs.benchmarks"
gym.register(
    "rnnrl/FlickeringPong-v0",
    f"{_BENCHMARKS}:flickering_atari",
    max_episode_steps=27_000,  # half an hour of play, as is usual for Atari
    kwargs={"game": "pong"},
)
gym.register("rnnrl/MemoryS9-v0", f"{_BENCHMARKS}:memory_maze")
for _name, _robot in (("Hopper", "Hopper"), ("Cheetah", "HalfCheetah")):
    for _senses in ("positions", "velocities"):
        gym.register(
            f"rnnrl/{_name}{_senses[0].upper()}-v0",
            f"{_BENCHMARKS}:robot",
            max_episode_steps=1000,
            kwargs={"name": _robot, "senses": _senses},
        )
