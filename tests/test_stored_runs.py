"""Runs saved by earlier releases must open, play as they did, and train on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rnnrl_lessons as rl
from rnnrl_lessons.agents import AGENTS
from rnnrl_lessons.runs import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(
    params=sorted(FIXTURES.glob("format-*/*")), ids=lambda p: f"{p.parent.name}-{p.name}"
)
def stored(request):
    return request.param


def test_each_agent_has_a_run_in_the_current_format():
    assert {path.name for path in (FIXTURES / f"format-{FORMAT}").iterdir()} == set(AGENTS)


def test_plays_the_recorded_actions(stored):
    agent, outputs = rl.load(stored), []
    head = agent.q_head if agent.name == "drqn" else agent.policy_head
    head.register_forward_hook(lambda module, inputs, result: outputs.append(result))
    player = agent.player()
    for step in json.loads((stored / "played.json").read_text()):
        action = player.act(np.float32(step["observation"]), step["reward"])
        np.testing.assert_allclose(action, step["action"], atol=1e-4)
        np.testing.assert_allclose(player.state[0], step["state"], atol=1e-4)
        np.testing.assert_allclose(outputs[-1][0], step["head"], atol=1e-4)


def test_a_copy_resumes(stored, tmp_path):
    rows, updates = (stored / "episodes.csv").read_text(), rl.load(stored).updates
    run = rl.resume(shutil.copytree(stored, tmp_path / "run"))
    assert run.step == run.plan.steps and run.agent.updates > updates > 0
    after = (tmp_path / "run" / "episodes.csv").read_text()
    assert after.startswith(rows) and len(after) > len(rows)


def test_format_3_normalises_as_it_did_at_the_edges():
    """A constant, a faint cue, and float64 readings that it rounded. The fixture is its own."""
    folder = FIXTURES / "edges-format-3"
    player, played = rl.load(folder / "agent.pt").player(), np.load(folder / "played.npz")
    for observation, state in zip(played["observations"], played["states"], strict=True):
        player.act(observation)
        np.testing.assert_allclose(player.state[0], state, atol=1e-5)
