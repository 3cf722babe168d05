"""Store a small, half-finished run of each agent, which every later release must open.

Run this once for each new checkpoint format. Never replace the runs of a released format.
"""

import json
import sys
from pathlib import Path

import gymnasium as gym

import rnnrl_lessons as rl
from rnnrl_lessons.runs import FORMAT, blocks

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures" / f"format-{FORMAT}"
STEPS, PLAYED = 160, 12
SHARED = {
    "memory": "lstm",
    "hidden_size": 4,
    "layers": 1,
    "head_sizes": (8,),
    "previous_action": True,
    "previous_reward": True,
    "normalize_observations": True,
    "normalize_rewards": True,
    "n_envs": 2,
    "learning_rate": 0.01,
}
REPLAY = {
    "buffer_size": 64,
    "batch_size": 4,
    "sequence_length": 4,
    "start_state": "stored",
    "burn_in": 2,
    "n_step": 2,
    "warmup": 20,
    "update_every": 8,
}
RUNS = {
    "ppo": ("rnnrl/CartPoleNoVel-v1", {"rollout_length": 8, "epochs": 2, "minibatches": 2}),
    "drqn": ("rnnrl/CartPoleNoVel-v1", REPLAY | {"prediction_weight": 0.1}),
    "sac": ("rnnrl/PendulumNoVel-v1", REPLAY),
    "td3": ("rnnrl/PendulumNoVel-v1", REPLAY | {"memory": "gru"}),
}


def record(agent: rl.agents.Agent, env: gym.Env) -> list[dict]:
    """What the agent was shown at each step, what it did, and the state that it was left in.

    The head's outputs are kept too, since a change to it may leave the best actions as they were.
    """
    player, steps, outputs = agent.player(), [], []
    head = agent.q_head if agent.name == "drqn" else agent.policy_head
    head.register_forward_hook(lambda module, inputs, result: outputs.append(result))
    observation, reward = env.reset(seed=0)[0], None
    for _ in range(PLAYED):
        action = player.act(observation, reward)
        steps.append(
            {
                "observation": observation.tolist(),
                "reward": reward,
                "action": action if isinstance(action, int) else action.tolist(),
                "state": player.state[0].tolist(),
                "head": outputs[-1][0].tolist(),
            }
        )
        observation, paid, terminated, truncated, _ = env.step(action)
        reward = float(paid)
        if terminated or truncated:
            break
    return steps


def main() -> None:
    if FOLDER.exists():
        sys.exit(f"{FOLDER} exists. If its format was never released, delete it first.")
    blocks.BLOCK_BYTES = 1000  # so that even these replays are stored in blocks
    for algorithm, (env, settings) in RUNS.items():
        out = FOLDER / algorithm
        run = rl.train(
            algorithm,
            env,
            STEPS,
            out=out,
            env_kwargs={"max_episode_steps": 15},
            callback=lambda run: run.step >= STEPS // 2,
            **SHARED | settings,
        )
        (out / ".lock").unlink(missing_ok=True)
        lines = ",\n".join(json.dumps(step) for step in record(run.agent, gym.make(env)))
        (out / "played.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
