"""The keywords of a function as `help()` and a notebook show them. `keywords.py` has them for type checkers."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from issuary._settings.functions import Keywords
from issuary._settings.kinds import Setting

Function = TypeVar("Function", bound=Callable[..., Any])


def help_of(setting: Setting) -> str:
    text = setting.help.replace("%%", "%").replace("; may be repeated", "; may be several")
    return f"{text[0].upper()}{text[1:]}."


def taking(keywords: Keywords) -> Callable[[Function], Function]:
    """Spell out a function's `**keywords` in its signature, and list them in its docstring."""

    def decorate(function: Function) -> Function:
        signature, declared = inspect.signature(function), keywords.declared()
        *named, _ = signature.parameters.values()
        spelt_out = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if name in keywords.required else None,
            )
            for name in declared
        ]
        function.__signature__ = signature.replace(parameters=[named[0], *spelt_out, *named[1:]])  # type: ignore[attr-defined]
        listed = (f"    {name}: {help_of(setting)}" for name, (_, setting) in declared.items())
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Keywords:", *listed])
        return function

    return decorate
