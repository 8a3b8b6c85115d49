"""For your own tests: run a stage on records, move its clock, crash it, and give it a cloud."""

from shub_workflow.testing._cloud import LocalCloud
from shub_workflow.testing._rig import CRASH_POINTS, Result, Rig, run_stage

__all__ = ["CRASH_POINTS", "LocalCloud", "Result", "Rig", "run_stage"]
