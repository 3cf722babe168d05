"""Questions that take many seeds to answer. `run` stores results, and `plot` shows them."""

from rnnrl_lessons.studies.arms import Arm, Contrast, Panel, Study
from rnnrl_lessons.studies.catalog import STUDIES
from rnnrl_lessons.studies.comparing import comparison, verdict
from rnnrl_lessons.studies.curves import curve_table, groups, plot_curves
from rnnrl_lessons.studies.intervals import difference, iqm
from rnnrl_lessons.studies.reports import failures, findings, plot, scores, stale, stored, table
from rnnrl_lessons.studies.running import run
from rnnrl_lessons.studies.store import record

__all__ = [
    "STUDIES",
    "Arm",
    "Contrast",
    "Panel",
    "Study",
    "comparison",
    "curve_table",
    "difference",
    "failures",
    "findings",
    "groups",
    "iqm",
    "plot",
    "plot_curves",
    "record",
    "run",
    "scores",
    "stale",
    "stored",
    "table",
    "verdict",
]
