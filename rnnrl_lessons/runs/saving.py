"""The file that holds an agent, or a whole run: writing it, and reading it in any format."""

import copy
import errno
import platform
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import torch

from rnnrl_lessons.agents import Agent
from rnnrl_lessons.runs import checkpoints
from rnnrl_lessons.runs.blocks import read_blocks
from rnnrl_lessons.runs.migrations import FORMAT, upgrade
from rnnrl_lessons.runs.plan import Plan
from rnnrl_lessons.runs.run import Run
from rnnrl_lessons.support.files import full_path, write_atomically

CHECKPOINT, BEST = "checkpoint.pt", "best.pt"


def save(agent: Agent, path: str | Path) -> None:
    """Write all that playing needs into one file: weights, normalisation, settings and spaces.

    An interruption leaves the old file or the new one, whole. `load` reads it.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"save takes an agent, such as run.agent. Got a {type(agent).__name__}.")
    file = full_path(path)
    if file.is_dir() or (file.name == CHECKPOINT and file.with_name("settings.json").exists()):
        raise FileExistsError(f"{path} is a folder, or a run's checkpoint. Name a file: agent.pt.")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_file(file, {**header(Plan()), "agent": checkpoints.capture(agent, to_train=False)})


def load(
    path: str | Path, *, algorithm: type[Agent] | None = None, device: str = "cpu", **functions: Any
) -> Agent:
    """Load an agent, ready to play. The file holds data, and no code.

    Args:
        path: A run's folder, its `checkpoint.pt` or `best.pt`, or a file that `save` wrote.
        algorithm: Your subclass, if it changed the networks or how they act.
        device: Where the networks are to live.
        **functions: `encoder=` and `memory=`, if the run was given functions for them.
    """
    return read(path, algorithm, device, functions, to_train=False).agent


def read(
    path: str | Path,
    algorithm: type[Agent] | None,
    device: str | None,
    functions: dict[str, Any],
    to_train: bool,
) -> Run:
    """The run as it was at its last checkpoint; with optimiser and replay if `to_train`."""
    data = read_checkpoint(path, with_replay=to_train)
    plan = Plan(**data["plan"])
    plan.device = device or plan.device
    place = usable_device(plan.device)
    agent = checkpoints.restore(data["agent"], algorithm, functions, place, to_train)
    if to_train and (blocks := data["agent"].get("blocks")):
        read_blocks(full_path(path), blocks, agent.buffers_to_store()[0])
    return Run(agent, plan, data.get("step", 0), **data.get("logs", {}))


def read_checkpoint(path: str | Path, with_replay: bool = False) -> dict[str, Any]:
    """The checked contents of a checkpoint or a saved agent, in today's format."""
    file = full_path(path)
    file = file if file.is_file() else file / CHECKPOINT
    if not file.is_file():
        raise FileNotFoundError(
            f"There is no {CHECKPOINT} in {path}. Give the folder of a run, or a saved agent."
        )
    try:
        data = _read(file, with_replay)
        found = int(data["format"])
        if found <= FORMAT:
            if found < 1 or not {"plan", "agent"} <= data.keys():
                raise KeyError("a part is missing")
            upgrade(data)
    except Exception as error:  # a damaged file can fail in any way at all
        if isinstance(error, MemoryError) or "allocate memory" in str(error).lower():
            raise MemoryError(
                f"There is not enough free memory to read {file}. Close other programs, or raise "
                "the limit on memory."
            ) from error
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # the fault is the disk's, or its permissions'
        raise ValueError(
            f"{file} is damaged, or is not a checkpoint of this library ({type(error).__name__}). "
            "Restore it from a copy, or train again into a new folder."
        ) from error
    if found > FORMAT:
        raise ValueError(
            f"{file} has format {found}, from a newer release. This one reads formats up to "
            f"{FORMAT}: upgrade rnnrl-lessons."
        )
    return data


def _read(file: Path, with_replay: bool) -> Any:
    """torch tests no checksums, so read every member of its zip, which does.

    Replay may be huge, so the file is mapped, and is checked a piece at a time. Playing needs no
    replay: `capture` puts its tensors last, and they are skipped.
    """
    data = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    replay = data.get("agent", {}).pop("replay", {})
    with zipfile.ZipFile(file) as archive:
        tensors = [name for name in archive.namelist() if name.split("/")[-2] == "data"]
        unread = set() if with_replay else set(tensors[len(tensors) - len(replay) :])
        for name in set(archive.namelist()) - unread:
            with archive.open(name) as member:
                while member.read(2**20):
                    pass
    data = copy.deepcopy(data)  # nothing that lasts may keep the file mapped
    if with_replay and replay:
        data["agent"]["replay"] = replay
    return data


def write_file(file: Path, data: dict[str, Any]) -> None:
    def write(opened: IO[bytes]) -> None:
        try:
            torch.save(data, opened)
        except RuntimeError as error:  # what torch makes of a write that failed or was interrupted
            if isinstance(error.__context__, OSError | KeyboardInterrupt):
                raise error.__context__ from None
            raise

    write_atomically(file, write)


def usable_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"Cannot use the device {name!r}: {cause}. Try 'cpu'.") from error


def header(given: Plan) -> dict[str, Any]:
    """What every file of a run begins with."""
    plan = checkpoints.plain(vars(given))
    if not checkpoints.is_plain(plan["env_kwargs"]):
        plan.update(env_kwargs={}, unstored=list(plan["env_kwargs"]))
    packages = ("rnnrl-lessons", "torch", "gymnasium", "numpy")
    versions = {"python": platform.python_version(), **{name: version(name) for name in packages}}
    return {"format": FORMAT, "versions": versions, "plan": plan}
