"""Appendix C's exercises."""

import torch

from rnnrl_lessons.exercises import Exercise


def soft_by_action(probs, q, temperature):
    return (probs * (q.amin(0) - temperature * probs.log())).sum(-1)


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
