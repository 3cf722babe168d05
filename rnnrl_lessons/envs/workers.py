"""Environments that each have a process."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from tblib import pickling_support

from rnnrl_lessons.support.seeding import seed_globals


class Workers(AsyncVectorEnv):
    """Gymnasium's vector of processes, whose exceptions arrive as they were raised."""

    def __init__(self, make: Callable[[], gym.Env], wrap: Callable, count: int, first: Any) -> None:
        self._waiting, sample = False, wrap(first)
        spaces = sample.observation_space, sample.action_space
        makers: list[Any] = [partial(_InWorker, make, wrap, *spaces)] * count
        super().__init__(
            makers,
            shared_memory=False,
            copy=False,
            context=_start_method(),
            autoreset_mode=AutoresetMode.DISABLED,
        )

    def reset(self, **options: Any) -> Any:
        with self._receiving():
            return super().reset(**options)

    def step(self, actions: Any) -> Any:
        with self._receiving():
            return super().step(actions)

    @contextmanager
    def _receiving(self) -> Iterator[None]:
        self._waiting = True
        try:
            yield
        except _Pickled as carrier:  # Gymnasium has put it inside another of its class
            self._waiting = False
            error = cloudpickle.loads(carrier.args[0].args[0])
            raise error from error.__cause__
        except (EOFError, BrokenPipeError, ConnectionResetError) as error:
            raise ChildProcessError(
                f"The connection to an environment's process broke ({error!r}). It may have "
                "crashed or run out of memory: run without subprocesses to see why."
            ) from error
        self._waiting = False

    def close_extras(self, timeout: Any = None, terminate: bool = False) -> None:
        """Let each environment close itself, unless a step was cut short."""
        pairs = list(zip(self.processes, self.parent_pipes))
        if self._waiting or any(pipe and not process.is_alive() for process, pipe in pairs):
            # Gymnasium would first read the answers to that step, and fail on a dead pipe.
            terminate = True
            for process, pipe in pairs:
                process.terminate()
                if pipe is not None:
                    pipe.close()
        super().close_extras(timeout, terminate)


def _start_method() -> str:
    """Fork where that is usual. Python's other ways would run the caller's script again."""
    if multiprocessing.get_start_method() == "fork":
        return "fork"
    import joblib.externals.loky  # noqa: F401 (it registers its way)

    return "loky"


class _Pickled(Exception):
    """Holds another exception as bytes. Gymnasium itself would lose its arguments and place."""

    def __str__(self) -> str:
        return "the main process raises it"


class _InWorker(gym.Env):
    """Makes the real environment at its first reset, when there is a way to report a failure."""

    def __init__(self, make: Callable[[], gym.Env], wrap: Callable, *spaces: gym.Space) -> None:
        self.make, self.wrap, (self.observation_space, self.action_space) = make, wrap, spaces
        self.metadata = {}
        self.env: Any = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        with _sending_errors():
            if self.env is None:
                seed_globals(seed or 0)  # forked processes would all draw the same numbers
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's
                self.env = self.wrap(self.make())
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with _sending_errors():
            return self.env.step(action)

    def close(self) -> None:
        if self.env is not None:
            self.env.env.close()


@contextmanager
def _sending_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        pickling_support.install(error)
        try:
            sent = cloudpickle.dumps(error)
        except Exception:  # it holds a lock or an open file
            sent = cloudpickle.dumps(ChildProcessError(f"{type(error).__name__}: {error}"))
        raise _Pickled(sent) from None
