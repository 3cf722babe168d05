"""The adapter for PettingZoo on the page about several agents."""

import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rnnrl_lessons as rl

PAGE = (Path(__file__).parents[1] / "book" / "several_agents.md").read_text(encoding="utf-8")
GAME, ADAPTER, WIRING, TRAINING = re.findall(r"```python\n(.*?)```", PAGE, re.S)
NAMES = {}
exec(GAME + ADAPTER, NAMES)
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


def test_each_agent_has_its_own_column():
    exec(WIRING, names := dict(NAMES))
    assert names["paid"].mean(0).tolist() == [1, 1, 0.5, 0.5, 1, 1]


def test_they_meet_only_with_a_memory():
    exec(TRAINING, names := dict(NAMES))
    assert names["with_memory"] > 0.9 >= names["meet"]("none")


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


def test_an_agent_that_leaves_early_is_refused():
    class Leaving(Meeting):
        def step(self, actions):
            self.agents = ["first"]
            return super().step(actions)

    games = Columns(Leaving, 1)
    games.reset()
    with pytest.raises(ValueError, match="left early"):
        games.step(np.zeros(2, int))
