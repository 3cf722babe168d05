"""Keep the task's own score, whatever wrappers do to the rewards and endings that train."""

from typing import NamedTuple

import numpy as np

_MOST_LIVES = 100


class Episode(NamedTuple):
    """One that has ended, as the task counts it. It may span several lives."""

    column: int
    score: float
    length: int


class Scores:
    """Adds up the rewards of `count` columns. Where `info` tells the score, that counts instead.

    Args:
        key: Of `info`, if a wrapper is known to report every episode there. An episode that
            terminates with no report is then only a life that was lost.

    Attributes:
        returns, lengths: `[B]`, of the episodes under way.
    """

    def __init__(self, count: int, key: str | None) -> None:
        self.key = key
        self.returns, self._reported = np.zeros(count), np.zeros(count)
        self.lengths, self._lives = np.zeros(count, int), np.zeros(count, int)

    def add(
        self,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        acted: np.ndarray,
        info: dict,
    ) -> list[Episode]:
        """Take in one step, whose arrays are `[B]`. Returns the episodes that it ended."""
        if info.keys() >= {"reward", "terminated", "lives"}:  # EnvPool's Atari games, untouched
            rewards, terminated = info["reward"] * acted, terminated & (info["terminated"] > 0)
        self.returns += rewards
        self.lengths += acted
        reports = self._reports(info) | self._reports(info.get("final_info"))
        for column, score in reports.items():
            self._reported[column] += score  # a wrapper may join several episodes into one
        ended = []
        for i in (terminated | truncated).nonzero()[0].tolist():
            if self.key and i not in reports and not truncated[i]:
                self._lose_a_life(i)
                continue
            score = self._reported[i] if i in reports else self.returns[i]
            ended.append(Episode(i, float(score), int(self.lengths[i])))
            self.returns[i] = self._reported[i] = self.lengths[i] = self._lives[i] = 0
        return ended

    def _reports(self, info: dict | None) -> dict[int, float]:
        key = self.key or "episode"
        if not isinstance(info, dict) or not is_report(info.get(key)):
            return {}
        report = info[key]
        filled = report.get("_r", info.get(f"_{key}", []))
        return {i: float(report["r"][i]) for i in np.flatnonzero(filled).tolist()}

    def _lose_a_life(self, column: int) -> None:
        self._lives[column] += 1
        if self._lives[column] > _MOST_LIVES:
            raise ValueError(
                f"{_MOST_LIVES} episodes in a row ended with no score in info[{self.key!r}]. Put "
                "RecordEpisodeStatistics outside the wrapper that ends them, or remove it."
            )


def is_report(entry: object) -> bool:
    """Whether an entry of `info` is an episode's statistics, with its return."""
    return isinstance(entry, dict) and "r" in entry
