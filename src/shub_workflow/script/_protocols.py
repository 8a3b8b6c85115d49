"""Bases for mixins. They are empty, so that `super()` passes through; `_protocols.pyi` declares what they offer."""

from typing import Protocol


class ArgumentParserScriptProtocol(Protocol):
    """The interface of `ArgumentParserScript`."""


class SCProjectClassProtocol(Protocol):
    """The interface of `SCProjectClass`."""


class BaseScriptProtocol(ArgumentParserScriptProtocol, SCProjectClassProtocol, Protocol):
    """The interface of `BaseScript`."""


class BaseLoopScriptProtocol(BaseScriptProtocol, Protocol):
    """The interface of `BaseLoopScript`."""
