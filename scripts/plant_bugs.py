"""Plant one bug at a time in a copy of the library, and report those that the unit tests miss."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LEARNING = [  # the file, what it says, and the bug
    ("collecting.py", "agent.inputs.update(observations", "dict(x=observations"),
    ("agents/ppo.py", '"] / self.reward_scale.divisor', '"]'),
    ("agents/off_policy.py", "batch.rewards / self.reward_scale.divisor", "batch.rewards"),
    ("agents/drqn.py", "(1 - s.epsilon) * left", "(1 - s.epsilon)"),
    ("buffers/rollout.py", "torch.randperm(total)", "torch.arange(total)"),
    ("collecting.py", "states=before", "states=self.states"),
    ("collecting.py", "outcome.rewards, starts,", "outcome.rewards, self.starts,"),
    ("agents/acting.py", "np.asarray(rewards, np.float32)", "0 * self.rewards"),
    ("agents/acting.py", "self.starts | ended", "self.starts"),
    ("agents/base.py", "1 - self.progress if", "1 if"),
    ("agents/base.py", "each.grad = None", "pass"),
    ("agents/ppo.py", "step.next_states, self", "step.states, self"),
    ("agents/ppo.py", "torch.min(ratio", "torch.max(ratio"),
    ("agents/ppo.py", "- s.entropy_weight * entropy", "+ s.entropy_weight * entropy"),
    ("agents/ppo.py", ", allowed=self.allowed(batch.inputs))", ")"),
    ("training.py", "agent.finish() or diagnostics", "diagnostics"),
    ("training.py", "(run.step - agent.pending) / total", "run.step / total"),
    ("agents/drqn.py", "restricted(q, self.allowed(batch.inputs))", "target_q"),
    ("agents/drqn.py", "batch.weights * losses", "losses"),
    ("agents/off_policy.py", "decay=1 - self.settings.tau", "decay=self.settings.tau"),
    ("agents/off_policy.py", "length, s.reserved_rows))", "length, 0))"),
    ("agents/off_policy.py", "due if self.steps_seen > s.warmup else 0", "due"),
    ("agents/sac.py", "+ temperature * entropy.detach()", ""),
    ("agents/sac.py", "(mean_entropy - target_entropy)", "(target_entropy - mean_entropy)"),
    ("agents/td3.py", "self.target_policy_head(target_actor)", "self.policy_head(target_actor)"),
    ("agents/td3.py", "(actions + noise).clamp(-1, 1)", "actions"),
    ("agents/twin_critic.py", "unroll_window(self.target_trunk, batch, state)", "critic"),
    ("buffers/rollout.py", "cut(advantages + rollout.values)", "cut(advantages)"),
    ("buffers/replay.py", "take(self.rewards, above)", "take(self.rewards, here)"),
    ("buffers/replay.py", "starts[1:] |= row[1:] == oldest", "pass"),
    ("buffers/priorities.py", "for back in (1, 2):", "for back in (1,):"),
]
INFO = [
    ("agents/sac.py", " / math.log(self.actions.size)", ""),
    ("inputs.py", "self.critic_moments.update(critic)", "pass"),
    ("envs/packing.py", "np.asarray(not terminated)", "np.asarray(True)"),
    ("heads.py", "restricted(torch.rand_like(scores), allowed)", "torch.rand_like(scores)"),
]
EXPORTING = [("runs/exporting.py", ".clamp(-CLIP, CLIP)", "")]
STARTING = [
    ("runs/starting.py", "agent.taught = True", "pass"),
    ("runs/starting.py", 'inherited["exploration"] = 0', "pass"),
    ("runs/starting.py", "[*_REWARD_STATISTICS]", "[]"),
    ("runs/starting.py", "new.reset_targets()", "pass"),
    ("runs/starting.py", "fresh += _CRITIC_WEIGHTS", "pass"),
    ("runs/checkpoints.py", 'if name in data["frozen"]', "if False"),
]
PROGRAMS = [
    ("../notebooks/programs/ppo.py", 'losses[batch["acted"]].mean()', "losses.mean()"),
    (
        "../notebooks/programs/drqn.py",
        "self.starts, noise)",
        'self.starts, noise); row["state"] = self.state',
    ),
]
MEMORIES = [
    ("memories/recurrent.py", "bias_in[:H] = -keep", "bias_in[:H] = 0"),
    ("memories/one_step.py", "state.masked_fill(starts.T, 0)", "state"),
    ("memories/hybrid.py", "self.lru.angles.requires_grad_(False)", "pass"),
    ("memories/hybrid.py", "angles.requires_grad_(False)", "angles.requires_grad_(False).zero_()"),
]
VECTORS = [
    ("envs/stepping.py", "~acted, ~ended", "ended, ~ended"),
    ("envs/stepping.py", "packed[ended] = self", "_ = self"),
    ("envs/stepping.py", "packed[i] = self", "_ = self"),
    ("envs/batches.py", "value.copy() if", "value if"),
    ("envs/stepping.py", "rewards * acted, ", "rewards, "),
    ("envs/stepping.py", "terminated & acted, truncated & acted", "terminated, truncated"),
    ("envs/stepping.py", "merged(self._latest, fresh, ended) if", "fresh if"),
    ("envs/stepping.py", "finals) if finals.any() else", "finals) if False else"),
    ("envs/stepping.py", "_Kept(options) if recorded", "options if recorded"),
    ("envs/making.py", " % _SEEDS", ""),
    ("envs/scores.py", "self._reported[i] if i in reports else ", ""),
    ("envs/scores.py", "if self.key and i not in reports", "if False and i not in reports"),
    (
        "envs/wrapped.py",
        "in _layers(env):\n        passed_on",
        "in [*_layers(env)][::-1]:\n        passed_on",
    ),
    ("agents/ppo.py", "self.minibatches * count / self.n_envs", "self.minibatches"),
    ("collecting.py", "observations[self.envs.acting]", "observations"),
    ("inputs.py", "self._returns[acted, None]", "self._returns[:, None]"),
    ("agents/off_policy.py", "int(step.acted.sum())", "len(step.acted)"),
    ("agents/player.py", "acting.starts | which", "acting.starts"),
]
IMITATION = [
    ("imitation.py", "            if number == 0:", "            if True:"),
    ("imitation.py", "starts[0] = first == 0", "starts[0] = True"),
    ("imitation.py", "agent.reset_targets()", "pass"),
    ("imitation.py", "run.agent.inputs.update(each.observations)", "pass"),
    ("agents/examples.py", "np.roll(labels, 1, axis=0)", "labels"),
    ("agents/examples.py", "self.acting.actions = self", "_ = self"),
    ("agents/examples.py", "ended |= np", "_ = np"),
    ("agents/rules.py", "if self.reset and", "if False and"),
    ("imitation.py", "while number == 0 and", "while False and"),
    ("imitation.py", "islice(losses, span)", "islice(losses, 1)"),
    ("agents/base.py", "self.annealed * pace", "self.annealed"),
    ("collecting.py", "critic_only=not agent.actor_pace", "critic_only=False"),
]
KEEPING = [
    ("runs/folder.py", "run.step - run.agent.pending", "run.step"),
    (
        "runs/folder.py",
        "(self.path / name).unlink(missing_ok=True)",
        "open(self.path / name, 'w').close(); (self.path / name).unlink()",
    ),
    ("runs/folder.py", "board.unlink()", "pass"),
    ("runs/plan.py", "if not self.is_own(env):", "if False:"),
    ("runs/plan.py", "    return _bare(name)\n", "    return name\n"),
    ("training.py", "uninterrupted() if kept else ", ""),
    ("training.py", "tasks) != score", "tasks) != score and False"),
    ("runs/migrations.py", "weights[key] + 1e-8", "weights[key]"),
    ("runs/migrations.py", 'quirks.append("float32")', "pass"),
    ("inputs.py", "self.mean = batch[0].astype(float)", "pass"),
    ("inputs.py", "self.variance**0.5,", "(self.variance + 1e-8) ** 0.5,"),
]
DIAGNOSIS = [
    (
        "checks/diagnosis.py",
        "entropy[-1] - max(entropy)) / actions.size",
        "entropy[-1] - max(entropy))",
    ),
    ("checks/diagnosis.py", "(entropy[-1] - max(entropy))", "(entropy[-1] - entropy[0])"),
    ("checks/diagnosis.py", "max(entropy) if run.agent.packer.mask_key else ", ""),
    ("checks/diagnosis.py", "varied == [True, False]", "False"),
]
TESTS = {  # and the bugs that they must catch
    "agents/test_wiring.py buffers agents test_training.py": LEARNING,
    "agents/test_info.py": INFO,
    "test_exporting.py": EXPORTING,
    "test_starting.py": STARTING,
    "test_programs.py": PROGRAMS,
    "test_memories.py": MEMORIES,
    "envs/test_batched.py envs/test_simulators.py": VECTORS,
    "test_inputs.py test_stored_runs.py test_resuming.py test_strangers.py": KEEPING,
    "checks/test_diagnosis.py": DIAGNOSIS,
    "test_imitation.py": IMITATION,
}
BUGS = [(tests, *bug) for tests, bugs in TESTS.items() for bug in bugs]
CHOSEN = "not it_learns and not chapters_cells"  # the one is slow, and the other sees any edit


def survives(copy: Path, names: str, file: str, right: str, wrong: str) -> bool:
    target = copy / "rnnrl_lessons" / file
    text = target.read_text(encoding="utf-8")
    if text.count(right) != 1:
        sys.exit(f"{file} no longer says {right!r} exactly once. Update the list.")
    target.write_text(text.replace(right, wrong), encoding="utf-8")
    tests = [f"tests/{name}" for name in names.split()]
    command = [sys.executable, "-B", "-m", "pytest", "-x", "-k", CHOSEN, *tests]
    status = subprocess.run(command, cwd=copy, capture_output=True).returncode
    target.write_text(text, encoding="utf-8")
    if status not in (0, 1):
        sys.exit(f"pytest could not run, with status {status}.")
    return status == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "book"))
        numbers = [*map(int, sys.argv[1:])] or range(len(BUGS))
        for names in {BUGS[number][0] for number in numbers}:
            file, right, _ = TESTS[names][0]
            if not survives(copy, names, file, right, right):
                sys.exit(f"{names} fails even without a bug. Mend that first.")
        for number in numbers:
            verdict = "SURVIVED" if survives(copy, *BUGS[number]) else "caught"
            print(number, verdict, *BUGS[number][1:], sep=" | ", flush=True)
