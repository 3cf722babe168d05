"""The answers to chapter 8's exercises, and typical mistakes."""

import torch

from rnnrl_lessons.exercises import Exercise, Lab


def soft_by_action(probs, q, temperature):
    return (probs * (q.amin(0) - temperature * probs.log())).sum(-1)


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

probs = torch.tensor([[0.2, 0.5, 0.3], [0.85, 0.1, 0.05]])
q = torch.tensor([[[4.0, 20, -1], [1, 2, 7]], [[6, 12, -3], [3, 0, 9]]])
softening = Exercise(
    soft_by_action,
    [(probs, q, 0.7)],
    {
        "The entropy bonus is missing.": lambda p, q, t: soft_by_action(p, q, 0),
        "Entropy is a bonus: check its sign.": lambda p, q, t: soft_by_action(p, q, -t),
        "Take the lower of the two critics, not their mean.": lambda p, q, t: soft_by_action(
            p, q.mean(0, keepdim=True), t
        ),
        "Take the lower critic for each action, before you average.": lambda p, q, t: (
            (p * (q - t * p.log())).sum(-1).amin(0)
        ),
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
    0.3,
    0.7,
    "The critics are still honest. Did you put a - before the line?",
    {
        "The actor finds the critics' luckiest errors.": "That picks actions, and does not move Q.",
        "The entropy bonus adds to every value.": "With GAMMA = 0, no bonus reaches a target.",
        "The actor's loss, -Q, now pushes the critics' own weights.": "",
    },
)
