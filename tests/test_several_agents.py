"""The adapter for PettingZoo that the chapter on simulators builds."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from gymnasium import spaces

import rnnrl_lessons as rl

(CHAPTER,) = (Path(__file__).parents[1] / "notebooks").glob("*_simulators_*.ipynb")
NAMES = {}
for cell in nbformat.read(CHAPTER, as_version=4).cells:
    if cell.source.startswith(("import ", "class Meeting", "class Columns")):
        exec(cell.source, NAMES)
Columns, Meeting = NAMES["Columns"], NAMES["Meeting"]


class Telling(Meeting):
    """Its observations are dicts, and its info allows only the right door."""

    def observation_space(self, agent):
        return spaces.Dict(seen=spaces.Discrete(4))

    def told(self, observations, *rest):
        infos = {name: {"legal": np.arange(2) == self.door} for name in observations}
        return {name: {"seen": x} for name, x in observations.items()}, *rest[:-1], infos

    def reset(self, **options):
        return self.told(*super().reset(**options))

    def step(self, actions):
        return self.told(*super().step(actions))


def test_infos_and_nested_observations_reach_the_agent():
    run = rl.train("ppo", Columns(Telling), 160, action_mask="legal")
    assert set(run.history["return"]) == {1}


def test_agents_that_come_late_or_differ_are_refused():
    class Late(Meeting):
        def reset(self, **options):
            return tuple({"first": each["first"]} for each in super().reset(**options))

    class Unlike(Meeting):
        def action_space(self, agent):
            return spaces.Discrete(len(agent))

    for game, words in ((Late, "An agent is missing"), (Unlike, "spaces differ")):
        with pytest.raises(ValueError, match=words):
            Columns(game).reset()
