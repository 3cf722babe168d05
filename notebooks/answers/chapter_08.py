"""The answers to chapter 8's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab

counting = Exercise(
    2,
    mistakes={
        "The target critic does not play. It starts from the critic's stored state.": 3,
        "The critic's memory has other weights, so the actor's state means nothing to it.": 1,
        "The twin critics share one memory, and target networks do not play.": 4,
    },
)

actions = torch.tensor([[0.3, -0.9], [-0.7, 0.6], [0.1, 0.2], [0.8, -0.4]])
starts = torch.tensor([[1, 1], [0, 0], [1, 0], [0, 0]]).bool()
shifting = Exercise(
    lambda actions, starts: actions.roll(1, 0) * ~starts,
    [(actions, starts)],
    {
        "That shows the memory the very action that is to be judged.": lambda a, s: a * ~s,
        "An episode's last action leaks into the next episode.": lambda a, s: torch.cat(
            [0 * a[:1], a[:-1]]
        ),
        "Shift first, and clear afterwards.": lambda a, s: (a * ~s).roll(1, 0),
    },
)


def all_pairs(critic, features, actions):
    N, (T, B, _) = len(actions), features.shape
    both = features.expand(N, T, B, -1), actions[:, None, None].expand(N, T, B, -1)
    return critic(torch.cat(both, dim=-1))


judging = Exercise(
    all_pairs,
    [(lambda x: x @ torch.tensor([1.0, 2, 10]), torch.randn(3, 2, 2), torch.randn(4, 1))],
    {
        "The candidates come first: [N, T, B].": lambda *given: all_pairs(*given).permute(1, 2, 0),
        "Return every candidate's value, not the best.": lambda *given: all_pairs(*given).amax(0),
    },
)

lab = Lab(
    -0.15,
    0.15,
    "Every target is 0, so something else is pushing the Q-values.",
    {
        "The actor found the critics' luckiest errors.": "That picks actions, and does not move Q.",
        "The entropy bonus added to every value.": "With GAMMA = 0, no bonus reaches a target.",
        "The actor's loss, -Q, was training the critics' own weights.": "",
    },
    bug="""
- agent.critics.requires_grad_(False)
- q = agent.q(features.detach(), proposed).amin(0)
- agent.critics.requires_grad_(True)
+ agent.actor.requires_grad_(False)
+ q = agent.q(features.detach(), proposed).amin(0)
+ agent.actor.requires_grad_(True)
""",
)
