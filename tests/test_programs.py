"""The three programs are the chapters' cells, stand alone, and agree with the library.

The chapters also check their pieces, and compare each loss with the library's.
"""

import ast
import importlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import Clock, Sampled

import rnnrl_lessons as rl

ROOT = Path(__file__).parents[1]
LIMITS = {"ppo": 345, "drqn": 400, "sac": 385}
VECTOR = gym.spaces.Box(0, 9, (2,), np.int64)
ODD_BOX = gym.spaces.Box(np.float32([[2, -0.3]]), np.float32([[7.1, -0.3]]))


@pytest.fixture(params=LIMITS)
def name(request):
    return request.param


@pytest.fixture
def imported(monkeypatch):
    for folder in ("notebooks/programs", "scripts"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


def spec(make):
    return gym.envs.registration.EnvSpec("Toy", make, disable_env_checker=True)


def actions_of(name):
    return ODD_BOX if name == "sac" else gym.spaces.Discrete(3, start=-1)


def test_is_its_chapters_cells_and_within_its_length(name, imported):
    text = (ROOT / "notebooks" / "programs" / f"{name}.py").read_text(encoding="utf-8")
    assert text == imported("join_programs").joined(f"{name}.py"), "Run scripts/join_programs.py."
    assert len(text.splitlines()) <= LIMITS[name]


def test_runs_alone_on_a_module_in_the_current_folder(name, tmp_path):
    shutil.copy(ROOT / "notebooks" / "programs" / f"{name}.py", tmp_path)
    (tmp_path / "rnnrl_lessons.py").write_text("raise ImportError('it must stand alone')")
    (work := tmp_path / "work").mkdir()
    task = "Pendulum-v1" if name == "sac" else "CartPole-v1"
    (work / "mine.py").write_text(
        f"import gymnasium as gym\ngym.register('Mine-v0', gym.spec({task!r}).entry_point, "
        "max_episode_steps=5)"
    )
    command = [sys.executable, f"../{name}.py", "--env", "mine:Mine-v0", "--steps", "1100"]
    lines = subprocess.check_output([*command, "--seed", "3"], cwd=work, text=True).splitlines()
    assert re.fullmatch(r"mean return: -?\d+\.\d+", lines[-1])
    assert re.match(r"step \d+: recent return ", lines[0])
    assert name == "sac" or lines[-1] == "mean return: 5.00"


def test_finds_a_function_in_the_current_folder(name, imported, tmp_path, monkeypatch):
    (tmp_path / f"own_{name}.py").write_text(
        "import gymnasium as gym\ndef make(): return gym.make('CartPole-v1', max_episode_steps=7)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    sys.path_importer_cache.pop(".", None)
    find_env = imported(name).find_env
    assert gym.make(find_env(f"own_{name}:make")).get_wrapper_attr("_max_episode_steps") == 7
    for given in ("CartPole-v1", f"own_{name}:Mine-v0"):
        assert find_env(given) == given


class Lamp(gym.Env):
    """One step. The right action says whether a faint spot is lit, whatever the daylight."""

    observation_space = gym.spaces.Box(0, 255, (20, 16, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = self.np_random.integers(2)
        self.picture = np.full((20, 16, 1), self.np_random.integers(200), np.uint8)
        self.picture[4:8, 4:8] += np.uint8(6 * self.lit)
        return self.picture, {}

    def step(self, action):
        return self.picture, 10.0 * (action == self.lit), True, False, {}


@pytest.mark.parametrize("program", ["ppo", "drqn"])
def test_finds_a_faint_spot_in_a_picture_only_if_it_whitens(imported, monkeypatch, program):
    module = imported(program)
    monkeypatch.setattr(module, "CELLS", 5)
    score, agent, _ = module.train(spec(Lamp), 3000, seed=0)
    loaded = module.pixel_agent(envs := module.make_envs(spec(Lamp)))
    loaded.load_state_dict(agent.state_dict())
    assert score == module.evaluate(loaded, envs, 5) == 10
    monkeypatch.setattr(module, "whitening_matrix", lambda c: c.diag().rsqrt().diag())
    assert module.train(spec(Lamp), 3000, seed=0)[0] < 8


def test_takes_odd_spaces(name, imported):
    result = imported(name).train(spec(lambda: Sampled(VECTOR, actions_of(name))), 1100, seed=0)
    assert 3 < result[0] < 8  # episodes last 5 steps on average


@pytest.mark.parametrize("wrong", ["image", "discrete", "actions", "unbounded"])
def test_refuses_other_spaces_clearly(name, imported, wrong):
    seen, actions = {
        "image": (gym.spaces.Box(0, 1, (5, 5)), actions_of(name)),
        "discrete": (gym.spaces.Discrete(4), actions_of(name)),
        "actions": (VECTOR, actions_of("ppo" if name == "sac" else "sac")),
        "unbounded": (VECTOR, gym.spaces.Box(-np.inf, 1, (1,))),
    }[wrong]
    with pytest.raises(SystemExit, match="needs vector.* and .* actions, got"):
        imported(name).make_envs(spec(lambda: Sampled(seen, actions)))


def test_its_loop_passes_the_check(name, imported):
    assert rl.checks.check_unroll(imported(name).masked_loop).ok


@pytest.mark.parametrize("time_limit", [False, True])
def test_ppo_bootstraps_from_the_final_row_only_at_a_time_limit(imported, time_limit):
    ppo = imported("ppo")
    torch.manual_seed(0)
    collector = ppo.Collector(ppo.make_envs(spec(lambda: Clock((3,), time_limit))), 0)
    rollout = ppo.collect_rollout(collector, ppo.Agent(2, 2))
    assert rollout["acted"][:5, 0].tolist() == [True, True, True, False, True]
    assert rollout["starts"][:5, 0].tolist() == [True, False, False, False, True]
    assert (rollout["inputs"][3, :, 0] > rollout["inputs"][2, :, 0]).all()  # the clock ran on
    assert not rollout["inputs"][4, :, 2:].any() and rollout["inputs"][3, :, 2:].any(-1).all()
    last = 3 * ppo.REWARD_SCALE + time_limit * ppo.GAMMA * rollout["values"][3]
    torch.testing.assert_close(rollout["returns"][2], last)
    assert set(collector.returns) == {6}


@pytest.mark.parametrize("program", ["drqn", "sac"])
def test_the_sampler_passes_the_check_with_burn_in(imported, program):
    module = imported(program)

    def numbered(episodes, capacity, length, count):
        buffer = module.ReplayBuffer(capacity)
        for episode in episodes:
            for step in [*episode, 0]:
                row = dict(inputs=step, state=step, starts=step == episode[0], acted=step > 0)
                buffer.add({key: torch.tensor([value]) for key, value in row.items()})
        batch = module.sample(buffer, count, length, burn_in=2, n_step=0)
        assert torch.equal(batch["state"], batch["burn_inputs"][0])
        return batch["inputs"], batch["starts"], batch["mask"]

    torch.manual_seed(0)
    report = rl.checks.check_replay(numbered)
    assert report.ok and not report.notes, report


def test_sacs_actor_trains_neither_the_critics_nor_their_memory(imported, monkeypatch):
    sac = imported("sac")
    torch.manual_seed(0)
    agent, buffer = sac.Agent(3, 1), sac.ReplayBuffer(50)
    collector = sac.Collector(sac.make_envs(None), agent, 0)
    for _ in range(30):
        buffer.add(collector.step(noise=1))
    batch = sac.sample(buffer, 8, 4, 2, sac.N_STEP)
    agent.critics[1].load_state_dict(agent.critics[0].state_dict())
    features = sac.unroll_window(agent.critic_memory, batch, batch["state"].chunk(2, -1)[1])
    exact = agent.q(features[:4], batch["actions"][:4])[0].detach()
    monkeypatch.setattr(sac, "n_step_targets", lambda *_: exact)  # the critics' own loss is 0
    sac.sac_loss(agent, sac.Agent(3, 1), batch).backward()
    moved = {n.split(".")[0] for n, p in agent.named_parameters() if p.grad.abs().max() > 1e-7}
    assert moved == {"actor", "actor_memory", "log_temperature"}


def clock(name, **options):
    return spec(lambda: Clock((2, 5), action_space=actions_of(name), **options))


def test_the_agents_state_dict_is_all_that_playing_needs(name, imported):
    program = imported(name)
    _, agent, _ = program.train(None, 1100, seed=0)
    loaded = program.Agent(*((3, 1) if name == "sac" else (4, 2)))
    loaded.load_state_dict(agent.state_dict())
    scores = [program.evaluate(each, program.make_envs(None), 5) for each in (agent, loaded, agent)]
    assert len(set(scores)) == 1
    assert 0 < loaded.normalizer.variance[0] < 0.9 and loaded.normalizer.variance[-1] < 1e-6


def test_ppos_normalizer_holds_the_mean_and_variance_of_all_it_saw(imported):
    normalizer, seen = imported("ppo").Normalizer(2), torch.arange(24).double().view(12, 2) ** 2
    for batch in seen.split([1, 4, 7]):
        normalizer.update(batch)
    torch.testing.assert_close(normalizer.mean, seen.mean(0))
    torch.testing.assert_close(normalizer.variance, seen.var(0, correction=0))


@pytest.mark.parametrize(
    ("seen", "later", "expected"),
    [
        ([0.0, 0.0], 0.01, 0.01),
        ([0.7, 0.7], 0.71, 0.01),
        ([300.1, 300.1], 303.101, 0.01),
        ([5_399_999.9, 5_400_000.1], 5_400_000.1, 1),
        ([-1e-9, 1e-9], -1e-9, -1),
    ],
)
def test_ppos_normalizer_neither_magnifies_a_constant_nor_loses_a_small_change(
    imported, seen, later, expected
):
    ppo = imported("ppo")
    normalizer = ppo.Normalizer(1)
    for _ in range(20):
        normalizer.update(ppo.checked(np.array(seen * 7)[:, None]))
    found = normalizer(ppo.checked(np.array([[later]])))
    assert found.dtype == torch.float32 and found.item() == pytest.approx(expected, rel=1e-4)


def test_ppo_uses_the_constants_as_they_are_now(imported, monkeypatch):
    ppo = imported("ppo")
    monkeypatch.setattr(ppo, "GAMMA", 0)
    monkeypatch.setattr(ppo, "LAST_ACTION", False)
    rollout = ppo.collect_rollout(ppo.Collector(ppo.make_envs(clock("ppo")), 0), ppo.Agent(2, 3))
    torch.testing.assert_close(rollout["returns"], ppo.REWARD_SCALE * rollout["rewards"])
    assert not rollout["inputs"][..., 2:].any()


def test_ppo_learns_from_its_last_rollout_and_reports_the_tasks_own_score(imported):
    def halved():
        env = gym.wrappers.RecordEpisodeStatistics(Clock((3,)))
        return gym.wrappers.TransformReward(env, lambda reward: reward / 2)

    ppo = imported("ppo")
    score, agent, curve = ppo.train(spec(halved), ppo.ROLLOUT_LENGTH * ppo.N_ENVS, seed=0)
    assert score == 6 and curve["return"] == [6]
    torch.manual_seed(0)
    assert 0 < (agent.actor[0].weight - ppo.Agent(2, 2).actor[0].weight).abs().max() < 0.05


def test_the_feedforward_ppo_differs_only_where_memory_does():
    def definitions(file):
        nodes = ast.parse((ROOT / "notebooks" / file).read_text(encoding="utf-8")).body[1:]
        return {getattr(node, "name", ast.dump(node)): ast.dump(node) for node in nodes}

    plain, recurrent = definitions("feedforward_ppo.py"), definitions("programs/ppo.py")
    changed = {name for name in plain if plain[name] != recurrent.get(name)}
    for_memory = {"Agent", "Collector", "collect_rollout", "ppo_loss", "update"}
    assert changed == for_memory | {"make_envs", "train", "main"}  # those take more kinds of task


@pytest.mark.parametrize(
    "constants",
    [
        {
            "N_ENVS": 1,
            "HIDDEN_SIZE": 1,
            "ROLLOUT_LENGTH": 1,
            "LENGTH": 1,
            "BURN_IN": 0,
            "N_STEP": 1,
        },
        {"N_ENVS": 15, "MINIBATCHES": 4, "UPDATE_EVERY": 32, "BUFFER_ROWS": 25, "BATCH_SIZE": 1},
        {"N_ENVS": 40, "MINIBATCHES": 99, "UPDATE_EVERY": 7, "EXPLORATION": 0, "GAMMA": 1},
    ],
)
def test_other_constants_take_the_right_number_of_updates(name, imported, monkeypatch, constants):
    p, taken, step = imported(name), [], torch.optim.Adam.step
    for constant, value in {"WARMUP": 120, "EPOCHS": 1, **constants}.items():
        monkeypatch.setattr(p, constant, value, raising=False)
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: taken.append(step(self)))
    _, agent, _ = p.train(clock(name), 240, seed=0)
    assert all(weights.isfinite().all() for weights in agent.parameters())
    if name == "ppo":
        rollouts = -(-240 // (p.N_ENVS * p.ROLLOUT_LENGTH))
        assert len(taken) == rollouts * min(p.MINIBATCHES, p.N_ENVS)
    else:
        assert len(taken) == 240 // p.UPDATE_EVERY - 120 // p.UPDATE_EVERY


@pytest.mark.parametrize("program", ["drqn", "sac"])
@pytest.mark.parametrize(("constant", "value"), [("N_STEP", 0), ("WARMUP", 0), ("BUFFER_ROWS", 9)])
def test_constants_that_cannot_work_are_named(imported, monkeypatch, program, constant, value):
    monkeypatch.setattr(imported(program), constant, value)
    with pytest.raises(SystemExit, match=constant):
        imported(program).train(None, 100, seed=0)


@pytest.mark.parametrize(
    ("wrap", "words"),
    [
        (
            lambda env: gym.wrappers.TransformObservation(env, lambda x: x * np.nan, None),
            "gave NaN",
        ),
        (lambda env: gym.wrappers.TransformReward(env, lambda r: np.nan), "gave NaN or infinity"),
        (lambda env: gym.wrappers.TransformReward(env, lambda r: -1e6), "Lower REWARD_SCALE"),
    ],
)
def test_a_broken_environment_stops_it(name, imported, wrap, words):
    with pytest.raises(SystemExit, match=words):
        imported(name).train(spec(lambda: wrap(Clock(action_space=actions_of(name)))), 1100, 0)


def test_a_broken_gradient_stops_it(name, imported, monkeypatch):
    loss = getattr(program := imported(name), f"{name}_loss")
    monkeypatch.setattr(program, f"{name}_loss", lambda *given: loss(*given) * torch.inf)
    with pytest.raises(SystemExit, match="gradient is NaN or infinite"):
        program.train(clock(name), 1100, seed=0)


def test_ppos_loss_leaves_out_the_final_rows(imported):
    ppo = imported("ppo")
    agent, collector = ppo.Agent(2, 3), ppo.Collector(ppo.make_envs(clock("ppo")), 0)
    batch = ppo.collect_rollout(collector, agent)
    spoilt = {
        name: batch[name].masked_fill(~batch["acted"], 99) for name in ("advantages", "returns")
    }
    assert not batch["acted"].all()
    assert ppo.ppo_loss(agent, batch | spoilt) == ppo.ppo_loss(agent, batch)


@pytest.mark.parametrize("program", ["drqn", "sac"])
def test_a_row_holds_the_state_that_went_into_it(imported, program):
    envs = imported(program).make_envs(clock(program))
    agent = imported(program).new_agent(envs)
    collector = imported(program).Collector(envs, agent, seed=0)
    rows = [collector.step(noise=1) for _ in range(8)]
    assert not rows[0]["state"].any()
    for row, following in zip(rows, rows[1:]):
        _, state = agent.act(row["inputs"], row["state"], row["starts"], noise=0)
        torch.testing.assert_close(state, following["state"])
