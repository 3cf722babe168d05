"""The library of the book. Importing it registers the book's environments with Gymnasium.

The lesson is in these files. Read them in this order:

1. `sequences` and `unrolling`: cut, pad and mask; run an RNN across episode starts.
2. `memories`, `heads` and `buffers`: the networks' parts; the rollout and replay.
3. `agents`: `base`, then `ppo`; then `off_policy`, `drqn`, `twin_critic`, `sac` and `td3`.
4. `collecting` and `training`: the two loops.

The rest serves them. Imports point only down this list: `cli`; `studies`; `checks`, `figures` and
`exercises`; the loops; `runs`; `agents`; the agents' parts; `envs`; the tensors; `support`.
"""

from rnnrl_lessons import agents, checks, envs
from rnnrl_lessons.checks.diagnosis import diagnose
from rnnrl_lessons.evaluation import evaluate
from rnnrl_lessons.imitation import imitate
from rnnrl_lessons.recipes import long_memory, recipe, tuned
from rnnrl_lessons.runs import load, save
from rnnrl_lessons.runs.exporting import export
from rnnrl_lessons.training import resume, train
from rnnrl_lessons.unrolling import unroll

__all__ = [
    "agents",
    "checks",
    "diagnose",
    "envs",
    "evaluate",
    "export",
    "imitate",
    "load",
    "long_memory",
    "recipe",
    "resume",
    "save",
    "train",
    "tuned",
    "unroll",
]
