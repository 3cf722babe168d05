"""What the networks are given: normalised observations, the last action and the last reward."""

from typing import Any

import numpy as np
import torch

from rnnrl_lessons.envs.packing import Packer
from rnnrl_lessons.envs.spaces import LARGEST, Actions, Observations
from rnnrl_lessons.images import Whitener

CLIP = 10.0


class Moments:
    """The running mean and variance of vectors `[size]`: 0 and 1 until some are seen."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(size), np.ones(size)

    def update(self, batch: np.ndarray) -> None:
        """Take in `[N, size]`."""
        if not len(batch):
            return
        if not self.count:
            self.mean = batch[0].astype(float)  # so a constant's variance stays exactly 0
        self.count += len(batch)
        share, before = len(batch) / self.count, batch - self.mean
        self.mean = self.mean + before.sum(0) / self.count
        spread = (before * (batch - self.mean)).sum(0) / self.count
        self.variance = np.maximum((1 - share) * self.variance + spread, 0)

    @property
    def scale(self) -> np.ndarray:
        """1 over the standard deviation. A constant has none, and is measured by its own size.

        Adding an epsilon instead would drown a faint signal, and magnify a constant that moves.
        """
        spread = np.where(self.variance > 0, self.variance**0.5, np.maximum(abs(self.mean), 1))
        return np.minimum(1 / spread, LARGEST)


class Inputs:
    """Builds a step's input vector, the same way for acting, learning and playing.

    The vector is the flattened observation, then the last action and the last reward if they
    are wanted. On an episode's first step both are all zeros, which no one-hot action is.
    The critic's extra inputs and the forbidden actions come last, if there are any.

    Args:
        cells, axis: With `cells`, images are whitened, and come before the observation's rest.

    Attributes:
        whiteners: Each with the place of its image in a flattened observation.
        rest: An index of the entries that are not whitened.
        size: The length of the vector.
        seen_size, actor_size: How much of it is the observation, and how much the actor reads.
        shift, scale: `[observations.size]`. An observation `x` becomes `(x - shift) * scale`,
            clipped to ±10 if `normalize`. One-hot entries are left alone.
    """

    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        normalize: bool,
        previous_action: bool,
        previous_reward: bool,
        packer: Packer | None = None,
        cells: int | None = None,
        axis: str = "auto",
    ) -> None:
        self.observations, self.actions, self.normalize = observations, actions, normalize
        self.previous_action, self.previous_reward = previous_action, previous_reward
        self.packer = packer = packer or Packer(observations)
        self.last_action_size = actions.size if previous_action else 0
        self.whiteners = [(at, Whitener(x, cells, axis)) for at, x in observations.images if cells]
        rest = np.delete(np.arange(observations.size), np.r_[*(at for at, _ in self.whiteners), :0])
        self.rest = rest if self.whiteners else slice(None)
        self.seen_size = len(rest) + sum(whitener.size for _, whitener in self.whiteners)
        self.actor_size = self.seen_size + self.last_action_size + int(previous_reward)
        self.size = self.actor_size + packer.critic_size + packer.mask_size
        self.moments = Moments(observations.size)
        self.critic_moments = Moments(packer.critic_size)
        self.refresh()

    def __call__(
        self, observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """Return float32 `[..., size]`.

        Args:
            observations: `[..., P]`, packed.
            actions: `[..., *action shape]`, of the step before.
            rewards: `[...]`, of the step before, as the environment paid them.
            starts: `[...]`, true where there is no step before.
        """
        observations, critic, forbidden = self.packer.split(observations)
        flat, parts = self.observations.flatten(observations), []
        for at, whiten in self.whiteners:
            images = torch.from_numpy(flat[..., at]).flatten(0, -2)
            parts.append(whiten(images).numpy().reshape(*starts.shape, -1))
        parts.append(rest := flat[..., self.rest])
        if self.normalize:  # in place, since a batch of images is large
            rest -= self.shift[self.rest]
            rest *= self.scale[self.rest]
            rest.clip(-CLIP, CLIP, out=rest)
        if self.previous_action:
            parts.append(np.where(starts[..., None], 0, self.actions.encode(actions)))
        if self.previous_reward:  # on a log scale, so that any size of reward will do
            parts.append(np.where(starts, 0, np.sign(rewards) * np.log1p(abs(rewards)))[..., None])
        if self.normalize and self.packer.critic_size:
            critic = (critic - self.critic_moments.mean) * self.critic_moments.scale
            critic = critic.clip(-CLIP, CLIP)
        return np.concatenate([*parts, critic, forbidden], axis=-1, dtype=np.float32)

    def update(self, observations: np.ndarray, critic_only: bool = False) -> None:
        """Move the normalisation towards packed observations `[N, P]`. Only training does."""
        observations, critic, _ = self.packer.split(observations)
        for at, whitener in self.whiteners:
            if not critic_only or not whitener.count:
                whitener.update(torch.from_numpy(self.observations.flatten(observations)[:, at]))
        if self.normalize:
            if not critic_only or not self.moments.count:
                self.moments.update(self.observations.flatten(observations))
            if self.packer.critic_size:
                self.critic_moments.update(critic)
            self.refresh()

    def refresh(self) -> None:
        """Derive `shift` and `scale` from the moments."""
        box, dtype = self.observations.continuous, self.observations.dtype
        self.shift = np.where(box, self.moments.mean, 0).astype(dtype)
        self.scale = np.where(box, self.moments.scale, 1).astype(dtype)


class RewardScale:
    """A divisor for rewards that gives discounted returns a standard deviation near 1.

    It is never below a tenth of the largest reward, so a rare prize needs no clipping.
    """

    def __init__(self, gamma: float) -> None:
        self.gamma, self.moments, self.largest = gamma, Moments(1), 0.0
        self._returns = np.zeros(1)

    def update(self, rewards: np.ndarray, starts: np.ndarray, acted: Any = ...) -> None:
        """Take in one step of `B` environments, where they `acted`. All are `[B]`."""
        self._returns = np.where(starts, 0, self.gamma * self._returns) + rewards
        self.moments.update(self._returns[acted, None])
        self.largest = max(self.largest, float(abs(rewards).max()))

    @property
    def divisor(self) -> float:
        if self.largest == 0:
            return 1.0
        return max(float(self.moments.variance[0]) ** 0.5, self.largest / 10)
