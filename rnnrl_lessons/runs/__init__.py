"""What is kept of training: the run, its files and its folder, and ways to start from them."""

from rnnrl_lessons.runs.folder import LOGS, Folder
from rnnrl_lessons.runs.migrations import FORMAT
from rnnrl_lessons.runs.plan import Plan
from rnnrl_lessons.runs.run import Run
from rnnrl_lessons.runs.saving import BEST, CHECKPOINT, load, read, read_checkpoint, save

__all__ = ["BEST", "CHECKPOINT", "FORMAT", "LOGS", "Folder", "Plan", "Run"]
__all__ += ["load", "read", "read_checkpoint", "save"]
