"""Base classes for scripts."""

from shub_workflow import _installation  # noqa: F401
from shub_workflow.script._arguments import ArgumentParserScript
from shub_workflow.script._async import BaseLoopScriptAsyncMixin
from shub_workflow.script._base import BaseScript
from shub_workflow.script._loop import BaseLoopScript
from shub_workflow.script._parser import ArgumentParser
from shub_workflow.script._project import SCProjectClass
from shub_workflow.script._protocols import (
    ArgumentParserScriptProtocol,
    BaseLoopScriptProtocol,
    BaseScriptProtocol,
    SCProjectClassProtocol,
)
from shub_workflow.script._types import CommandLineProgram, JobDict, JobKey, Outcome, SpiderName

__all__ = [
    "ArgumentParser",
    "ArgumentParserScript",
    "ArgumentParserScriptProtocol",
    "BaseLoopScript",
    "BaseLoopScriptAsyncMixin",
    "BaseLoopScriptProtocol",
    "BaseScript",
    "BaseScriptProtocol",
    "CommandLineProgram",
    "JobDict",
    "JobKey",
    "Outcome",
    "SCProjectClass",
    "SCProjectClassProtocol",
    "SpiderName",
]
