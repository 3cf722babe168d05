"""Cloning and DAgger teach the right labels, from the inputs that acting would build."""

import importlib
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import BOX, Clock, Sampled, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons import imitation
from rnnrl_lessons.agents import AGENTS, PPO
from rnnrl_lessons.agents.examples import logged
from rnnrl_lessons.cli import main
from rnnrl_lessons.envs.spaces import Actions

SMALL = {"hidden_size": 8, "head_sizes": (16,), "n_envs": 4, "learning_rate": 0.02}
WIDE = spaces.Box(10, 30, (1,), np.float32)
DIAL = spaces.Discrete(2, start=-1)


class Recall(gym.Env):
    """Shows a cue once, and then pays for naming it, for 2 to 4 steps."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, actions=DIAL):
        self.action_space = actions
        self.answers = np.float32([[14], [27]]) if actions is WIDE else [-1, 0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.length = self.np_random.integers(2), self.np_random.integers(2, 5)
        self.time = 0
        return np.float32([2 * self.cue - 1]), self.info()

    def step(self, action):
        self.time += 1
        right = np.all(
            abs(action - self.answers[self.cue]) < (2 if self.action_space is WIDE else 1)
        )
        return np.float32([0]), right / self.length, self.time == self.length, False, self.info()

    def info(self):
        return {"answer": self.answers[self.cue], "cue": np.float32([2 * self.cue - 1])}


def knowing(observation, info):
    return info["answer"]


def play(env, rule, count):
    episodes = []
    for seed in range(count):
        (observation, info), ended = env.reset(seed=seed), False
        log = {"observations": [observation], "actions": [], "rewards": []}
        while not ended:
            log["actions"].append(rule(observation, info))
            observation, reward, *endings, info = env.step(log["actions"][-1])
            log["observations"].append(observation)
            log["rewards"].append(reward)
            ended = any(endings)
        episodes.append(log)
    return episodes


def vector(mode, make=Recall):
    return SyncVectorEnv([make] * 3, copy=False, autoreset_mode=mode)


@pytest.fixture
def examples(monkeypatch):
    """The examples of the latest round."""
    seen, losses = [], imitation._losses

    def spy(agent, given, window):
        seen[:] = given
        return losses(agent, given, window)

    monkeypatch.setattr(imitation, "_losses", spy)
    return seen


@pytest.mark.parametrize("source", ["teacher", "episodes"])
@pytest.mark.parametrize(
    ("name", "actions"),
    [("ppo", DIAL), ("ppo", WIDE), ("drqn", DIAL), ("sac", DIAL), ("sac", WIDE), ("td3", WIDE)],
)
def test_every_agent_learns_to_remember(name, actions, source):
    given = {source: knowing if source == "teacher" else play(Recall(actions), knowing, 30)}
    options = {"updates": 100, "previous_action": False, **SMALL, **given}
    run = rl.imitate(name, lambda: Recall(actions), 200, **options)
    assert rl.evaluate(run.agent, lambda: Recall(actions), 30).mean() > 0.99
    targets = zip(getattr(run.agent, "_targets", []), getattr(run.agent, "_online", []))
    assert all(torch.equal(*pair) for pair in targets)


def test_a_student_of_hidden_dynamics_nears_its_teacher(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    carts = importlib.import_module("carts")

    def score(player):
        return rl.evaluate(player, carts.Carts, 128).mean()

    def taught(memory):
        options = {"teacher": carts.teacher, "updates": 300, "previous_action": True}
        return score(rl.imitate("ppo", carts.Carts, 25_000, memory=memory, **options).agent)

    best, nothing = score(carts.teacher), score(lambda observations: 0 * observations)
    assert taught("lstm") > best - (best - nothing) / 10 > taught("none")


@pytest.mark.parametrize("window", [2, 256])
def test_the_loss_is_that_of_a_player_who_is_shown_each_log(window):
    def env():
        return Clock((1, 3, 5), action_space=WIDE)

    agent = make_agent(PPO, env, previous_reward=True)
    logs = play(env(), lambda seen, info: np.float32([12 + 3 * seen[0]]), 7)
    errors = {}
    for log in logs:
        state, last, reward = agent.fresh_states(1)["actor"], np.zeros((1, 1)), np.zeros(1)
        for t, action in enumerate(log["actions"]):
            start = np.array([t == 0])
            inputs = agent.inputs(log["observations"][t][None], last, reward, start)
            chosen, state = agent.act(torch.tensor(inputs), state, torch.tensor(start))
            last, reward = (action[None] - 20) / 10, np.array([log["rewards"][t]])
            errors.setdefault(t // window, []).append((chosen.item() - last.item()) ** 2)
    found = imitation._losses(agent, logged(logs, agent), window)
    assert len({len(log["actions"]) for log in logs}) > 1
    for wanted, loss in zip(errors.values(), found):
        assert loss.item() == pytest.approx(np.mean(wanted), rel=1e-4)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_the_teacher_labels_real_steps_and_drives_only_the_first_round(mode, examples):
    def clock():
        return Clock((2, 3), action_space=spaces.Discrete(5))

    def teacher(seen, info):
        return (seen[..., 0] + 1).astype(int)

    env, settings = (vector(mode, clock), {}) if mode else (clock, {"n_envs": 3})
    run = rl.imitate("ppo", env, 180, teacher=teacher, updates=10, learning_rate=0, **settings)
    assert sum(len(each.labels) for each in examples) == run.step == run.agent.inputs.moments.count
    for each in examples:
        assert each.observations[:, 0].tolist() == [*range(len(each.labels))]
        assert each.labels.tolist() == [*range(1, len(each.labels) + 1)]
        assert each.last_rewards[1:].tolist() == [*range(1, len(each.labels))]
    obeyed = [(e.last_actions[1:] == e.labels[:-1]).all() for e in examples if len(e.labels) > 1]
    assert obeyed[0] and np.mean(obeyed) < 0.6
    assert set(run.history["length"]) == {2, 3}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_agent_that_teaches_remembers_what_the_student_did(mode, examples):
    def clock():
        return Clock((3, 6), action_space=BOX)

    teacher = make_agent(AGENTS["sac"], clock, previous_reward=True)
    rl.imitate("td3", vector(mode, clock) if mode else clock, 200, teacher=teacher, updates=10)
    for each in examples:
        starts = np.arange(len(each.labels))[:, None] == 0
        inputs = teacher.inputs(*(part[:, None] for part in each[:3]), starts)
        state = teacher.fresh_states(1)["actor"]
        features, _ = teacher.trunks["actor"](torch.tensor(inputs), state, torch.tensor(starts))
        wanted = teacher.choose(features[:, 0], greedy=True).detach()
        assert np.allclose(each.labels, wanted, atol=1e-5)


@pytest.mark.parametrize("env", [Recall, lambda: vector(AutoresetMode.NEXT_STEP)])
def test_a_teacher_without_memory_may_see_more_than_the_student(env):
    logs = [{"observations": [[-1], [1]], "actions": [-1, 0]}]
    teacher = rl.imitate("ppo", Recall, episodes=logs, updates=50, memory="none", **SMALL).agent
    options = {"teacher": teacher, "updates": 100, **SMALL}
    seeing, blind = (rl.imitate("ppo", env, 200, teacher_info=k, **options) for k in ("cue", None))
    assert rl.evaluate(seeing.agent, Recall).mean() > 0.99 > rl.evaluate(blind.agent, Recall).mean()


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize(
    "space",
    [
        DIAL,
        spaces.MultiDiscrete([[2, 3]], start=[[4, -2]]),
        spaces.MultiDiscrete([3]),
        spaces.MultiBinary(3),
        spaces.Box(np.float32([[-3, 0, -np.inf]]), np.float32([[5, 0.1, np.inf]])),
    ],
)
def test_actions_come_back_from_the_environments_units(space, joint):
    space.seed(0)
    given, actions = [space.sample() for _ in range(20)], Actions(space, joint)
    ours = actions.from_env(given, "step")
    assert ours.shape == (20, *actions.shape)
    assert np.allclose(actions.to_env(ours), given, atol=1e-6)


def test_logs_may_be_tuples_lack_a_final_observation_or_be_empty():
    logs, agent = play(Recall(), knowing, 3), make_agent(PPO, Recall)
    short = [{"observations": (*e["observations"][:-1],), "actions": e["actions"]} for e in logs]
    empty = {"observations": [], "actions": []}
    for a, b in zip(logged(logs, agent), logged(iter([empty, *short]), agent), strict=True):
        assert all(map(np.array_equal, a, b))


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("actions", [[15], [31]], "episode 1, step 1: the action .31. is not in Box"),
        ("actions", [[15], [np.nan]], "episode 1, step 1: the action"),
        ("actions", [[15], [15, 15]], "episode 1, step 1: the action"),
        ("actions", None, "episode 1: there are no actions"),
        ("observations", [[0], [np.inf]], "episode 1, step 1: .*infinity"),
        ("observations", [[0], [0, 0]], "episode 1, step 1: .*shape"),
        ("observations", [[0]] * 4, "episode 1: 2 actions need 2 or 3 observations, got 4"),
        ("rewards", [0, np.nan], "episode 1, step 1: .*reward"),
        ("rewards", [0], "episode 1: 2 actions need 2 rewards"),
    ],
)
def test_a_log_that_does_not_fit_is_refused_by_episode_and_step(key, value, words, tmp_path):
    sound = {"observations": [[0], [0]], "actions": [[15], [15]], "rewards": [0, 0]}
    options = {"episodes": [sound, sound | {key: value}], "previous_reward": True}
    with pytest.raises(ValueError, match=words):
        rl.imitate("sac", lambda: Recall(WIDE), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either a teacher or"),
        ({"teacher": knowing, "episodes": []}, "either a teacher or"),
        ({"episodes": []}, "no steps"),
        ({"episodes": "logs.npz"}, "list of episodes"),
        ({"teacher": "runs/old"}, "rl.load"),
        ({"teacher": lambda seen, info: -0.5}, "teacher's column 0: the action -0.5"),
        ({"teacher": lambda seen, info: 1}, "teacher's column 0: the action 1"),
        ({"teacher": knowing, "teacher_info": "state"}, "teacher_info='state'"),
        ({"teacher": make_agent(PPO, Clock)}, "teacher_info"),
        ({"teacher": knowing, "critic_info": "cue"}, "trains no critic"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        rl.imitate("ppo", Recall, **options)


@pytest.mark.parametrize("name", ["ppo", "drqn"])
def test_masks_reach_the_loss_and_a_forbidden_label_is_refused(name):
    def cloned(actions):
        infos = [{"legal": [0, 1]}, {"legal": [1, 0]}]
        logs = [{"observations": [[0], [0]], "actions": actions, "infos": infos}]
        return rl.imitate(
            name, Recall, episodes=logs, updates=10, action_mask="legal", eval_episodes=0
        )

    assert cloned([0, -1]).diagnostics["value"][0] == 0
    with pytest.raises(ValueError, match="episode 0, step 1: the action mask forbids 0"):
        cloned([0, 0])


def test_a_minari_dataset_is_cloned_from_python_and_by_the_command(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = spaces.Dict(cue=Recall.observation_space, coin=spaces.Discrete(2))

    def with_coin():
        return gym.wrappers.TransformObservation(Recall(), lambda x: {"cue": x, "coin": 1}, seen)

    def write(name, space, arrange):
        buffers = []
        for log in play(Recall(), knowing, 30):
            ends = np.arange(len(log["actions"]))[::-1] == 0
            log |= {"observations": arrange(np.array(log["observations"]))}
            buffers.append(EpisodeBuffer(**log, terminations=ends, truncations=ends & False))
        with warnings.catch_warnings(action="ignore"):  # of each missing piece of metadata
            minari.create_dataset_from_buffers(
                name, buffers, observation_space=space, action_space=DIAL
            )
        return minari.load_dataset(name)

    dataset = write("coins-v0", seen, lambda x: {"cue": x, "coin": np.ones(len(x), int)})
    agent = rl.imitate("sac", with_coin, episodes=dataset, updates=100, **SMALL).agent
    assert rl.evaluate(agent, with_coin).mean() > 0.99

    write("recall-v0", Recall.observation_space, lambda x: x)
    monkeypatch.setitem(
        gym.registry, "Recall-v0", gym.envs.registration.EnvSpec("Recall-v0", Recall)
    )
    flags = "imitate ppo --env Recall-v0 --updates 100 --learning-rate 0.02"
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    assert main([*flags.split(), "--episodes", "recall-v0", "--out", first]) == 0
    assert main([*flags.split(), "--teacher", first, "--steps", "400", "--out", second]) == 0
    assert rl.evaluate(rl.load(second), Recall).mean() > 0.99


def test_a_clones_folder_is_fine_tuned_and_never_overwritten(tmp_path):
    def env():
        return Sampled(BOX, BOX)

    options = {"teacher": lambda seen, info: seen, "updates": 10}
    runs = [rl.imitate("ppo", env, 64, 3, out, **options) for out in (tmp_path, None)]
    assert runs[0].diagnostics == runs[1].diagnostics
    with pytest.raises(FileExistsError):
        rl.imitate("ppo", env, 64, 3, tmp_path, **options)
    with pytest.raises(ValueError, match="is a clone.*init="):
        rl.resume(tmp_path, env, steps=999)
    tuned = rl.train("ppo", env, 64, init=tmp_path)
    assert tuned.agent.settings.critic_first == 0.2
    assert rl.train("ppo", env, 64, init=tuned).agent.settings.critic_first == 0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {"rollout_length": 4, "critic_info": "cue"}),
        ("ppo", {"rollout_length": 4, "critic": "shared"}),
        ("sac", {"warmup": 16, "update_every": 8}),
        ("td3", {"warmup": 16, "update_every": 8}),
        ("sac", {"warmup": 16, "update_every": 8, "memory": "traces"}),
    ],
)
def test_while_the_critic_learns_first_the_clone_plays_as_it_did(name, settings):
    def env():
        return Recall(WIDE)

    memory = settings.get("memory", "lstm")
    clone = rl.imitate(name, env, 40, teacher=knowing, updates=10, n_envs=2, memory=memory).agent
    before = {key: value.clone() for key, value in clone.state_dict().items()}
    assert memory == "lstm" or before["trunks.actor.memory.mean"].any(), "cloning whitens too"

    def moved(stop, **more):
        options = {"init": clone, "callback": lambda run: run.step >= stop, **settings, **more}
        agent = rl.train(name, env, 400, **options).agent
        now = agent.state_dict()
        names = {
            key for key in before.keys() & now.keys() if not torch.equal(before[key], now[key])
        }
        parts = ("trunks.actor", "policy_head", "log_", "statistics.observation")
        assert agent.updates and (
            agent.inputs.critic_moments.count or "critic_info" not in settings
        )
        return any(key.startswith(parts) for key in names), agent.actor_pace

    assert moved(78) == (False, 0)
    assert moved(120) == (True, pytest.approx(0.45, abs=0.051))
    assert moved(78, critic_first=0) == (True, 1)


def test_a_new_critic_learns_first_and_a_copied_one_need_not():
    old = rl.train("ppo", Recall, 64, rollout_length=2)
    waits = [
        rl.train("ppo", Recall, 64, init=old, **settings).agent.settings.critic_first
        for settings in ({}, {"critic_info": "cue"}, {"critic_info": "cue", "critic_first": 0.5})
    ]
    assert waits == [0, 0.2, 0.5]


def test_a_clone_is_normalised_by_its_logs():
    logs = [{"observations": [[1], [2], [99]], "actions": [0, 0]}]
    logs.append({"observations": [[6]], "actions": [0]})
    assert rl.imitate("ppo", Recall, episodes=logs, updates=10).agent.inputs.shift == 3


@pytest.mark.parametrize("called", [False, True])
def test_a_teacher_with_a_memory_is_reset_at_each_start(called):
    class Remembering:
        def reset(self):
            self.answer = None

        def act(self, observation, info=None):
            self.answer = int(observation[0] > 0) - 1 if self.answer is None else self.answer
            return self.answer

    teacher = Remembering()
    if called:
        teacher = type("Called", (), {"reset": Remembering.reset, "__call__": Remembering.act})()
    run = rl.imitate("ppo", Recall, 300, teacher=teacher, updates=60, **SMALL)
    assert run.evaluations["return"] == [pytest.approx(1)]


def test_a_player_can_teach():
    teacher = rl.imitate("ppo", Recall, 300, teacher=knowing, updates=60, **SMALL).agent
    run = rl.imitate("ppo", Recall, 300, teacher=teacher.player(), updates=60, **SMALL)
    assert run.evaluations["return"] == [pytest.approx(1)]


@pytest.mark.parametrize("listed", [False, True])
def test_one_flat_log_is_cut_at_its_flags(listed):
    flat = {"observations": np.arange(12.0).reshape(6, 2), "actions": np.zeros(6, int)}
    flat |= {"terminals": np.arange(6) == 1, "timeouts": np.float32([0, 0, 0, 0, 1, 0])}
    examples = logged([flat] if listed else flat, make_agent(PPO, Clock))
    assert [each.observations[:, 0].tolist() for each in examples] == [[0, 2], [4, 6, 8], [10]]


def test_tuple_observations_are_never_told_from_their_shape():
    agent = PPO(spaces.Tuple([spaces.Discrete(9)] * 2), DIAL)

    def read(observations):
        (example,) = logged([{"observations": observations, "actions": [0, 0]}], agent)
        return example.observations.view(np.int64).tolist()

    assert read([(1, 2), (3, 4)]) == read((np.array([1, 3]), np.array([2, 4]))) == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="a list with one for each step"):
        read(((1, 2), (3, 4)))


def test_a_dataset_of_another_action_space_is_refused():
    dataset = type("Dataset", (list,), {"action_space": spaces.Box(-1, 30, (1,))})
    with pytest.raises(ValueError, match="In the dataset: The agent was made for"):
        rl.imitate("ppo", lambda: Recall(WIDE), episodes=dataset(play(Recall(WIDE), knowing, 1)))


def late(seen, info=None):
    return (seen[..., 0] > 30).astype(int)


@pytest.mark.parametrize("source", ["wide vector", "long log"])
def test_the_ends_of_episodes_are_learned_too(source):
    def env():
        return Clock((40,), noise=0)

    if source == "long log":  # each round's 6 updates would reach only 12 of its steps
        options = {"env": env, "episodes": play(env(), late, 1), "window": 2}
    else:  # each column would get only 10 steps
        options = {"env": SyncVectorEnv([env] * 64), "teacher": late, "steps": 640}
    learned = []

    class Noting(PPO):
        def cloning_errors(self, features, labels, allowed):
            learned.append(int(labels.sum(0).max()))
            return super().cloning_errors(features, labels, allowed)

    rl.imitate(Noting, **options, updates=60, eval_episodes=0)
    assert max(learned) == min(options.get("window", 9), 9)  # the last 9 steps have the label 1


def test_imitation_that_cannot_fit_is_refused_and_one_that_fails_keeps_its_rounds(tmp_path):
    with pytest.raises(ValueError, match="chiefly for the labelled steps.*Lower steps"):
        rl.imitate("ppo", Recall, 10**13, teacher=knowing)
    answers = iter([0] * 50)
    with pytest.raises(ValueError, match="teacher's column"):
        rl.imitate(
            "ppo",
            Recall,
            160,
            out=tmp_path,
            teacher=lambda *_: next(answers, 7),
            updates=10,
            n_envs=1,
        )
    assert rl.runs.read_checkpoint(tmp_path)["step"] == 48


def test_a_clone_that_cannot_be_played_is_kept():
    class OnlySpaces(Recall):
        reset = None

    with pytest.warns(UserWarning, match="could not be played"):
        run = rl.imitate("ppo", OnlySpaces, episodes=play(Recall(), knowing, 2), updates=10)
    assert run.step and not run.evaluations["return"]


@pytest.mark.parametrize(("wait", "kept"), [(1, True), (0, False)])
def test_a_drqn_clone_keeps_its_choices_while_its_outputs_become_values(wait, kept):
    """The teacher is always wrong, so true values would reverse every choice."""
    wrong = play(Recall(), lambda seen, info: -1 - info["answer"], 32)
    clone = rl.imitate("drqn", Recall, episodes=wrong, updates=30, **SMALL)
    assert clone.agent.settings.critic_first == 0.2 and clone.evaluations["return"] == [0]
    options = {"warmup": 64, "update_every": 8, "epsilon": 0.5, "gamma": 0.5, "critic_first": wait}
    agent = rl.train("drqn", Recall, 1600, init=clone, **options).agent
    assert (rl.evaluate(agent, Recall).mean() < 0.2) == kept


def test_one_environment_shared_by_all_is_refused():
    env = Recall()
    with pytest.raises(ValueError, match="same environment twice"):
        rl.imitate("ppo", lambda: env, teacher=make_agent(PPO, Recall), steps=50, **SMALL)
