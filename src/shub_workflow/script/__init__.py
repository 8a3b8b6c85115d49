"""Base classes for scripts."""

from shub_workflow.script._arguments import ArgumentParserScript
from shub_workflow.script._base import BaseScript
from shub_workflow.script._loop import BaseLoopScript
from shub_workflow.script._parser import ArgumentParser
from shub_workflow.script._types import CommandLineProgram, JobDict, JobKey, Outcome, SpiderName

__all__ = [
    "ArgumentParser",
    "ArgumentParserScript",
    "BaseLoopScript",
    "BaseScript",
    "CommandLineProgram",
    "JobDict",
    "JobKey",
    "Outcome",
    "SpiderName",
]
