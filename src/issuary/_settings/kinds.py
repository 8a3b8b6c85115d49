"""What a setting is, and the sorts of value that several of them take."""

import math
import os
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """A sort of value: how an option gives one, and what the engine makes of an attribute's."""

    normal: Callable[[Any], Any]
    """Gives a value as the engine takes it. It raises `ValueError` or `TypeError` for a value of another sort."""
    wanted: str
    argument: Mapping[str, Any] = {}
    """The keyword arguments for argparse."""
    keyword_type: str = ""
    """The type of a function's keyword, if that takes more than the attribute's type says."""


def whole(most: float, least: int = 1) -> Kind:
    def normal(value: Any) -> int:
        if not isinstance(value, int | float) or not least <= value <= most or (value != math.inf and value % 1):
            raise ValueError
        return int(min(value, 2**62))

    def parse(text: str) -> int:
        try:
            return normal(int(text) if text.isdecimal() else None)
        except ValueError:
            raise ArgumentTypeError(f"{text!r} is not {wanted}") from None

    wanted = f"a whole number from {least}" + ("" if most == math.inf else f" to {most:,}")
    return Kind(normal, wanted, {"type": parse})


def period(unit: str, most: float) -> Kind:
    def normal(value: Any) -> float:
        if not value >= 0:
            raise ValueError
        return value  # type: ignore[no-any-return]

    return Kind(normal, f"a number of {unit}", whole(most, 0 if unit == "seconds" else 1).argument)


def _names(value: Any) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else tuple(sorted(value) if isinstance(value, Set) else value or ())
    if isinstance(value, Mapping) or not all(isinstance(name, str) and name for name in names):
        raise ValueError
    return names


def slot_name(value: Any) -> str:
    """Return a slot as text. `8 / 2` is slot 4."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _not_empty(text: str) -> str:
    if not text:
        raise ArgumentTypeError("it is empty")
    return text


TEXT = Kind(str.__str__, "text")
FOLDER = Kind(os.fspath, "a path", {"type": _not_empty}, "str | PathLike[str]")
NAMES = Kind(_names, "a name, or a tuple of names", {"action": "append"}, "str | Sequence[str]")
SLOT = Kind(slot_name, "a slot")
# A script may have a method of its own under a name that is a switch here.
ON = Kind(lambda value: bool(value) and not callable(value), "True or False", {"action": "store_const", "const": True})
OFF = ON._replace(argument={"action": "store_const", "const": False})
FLAG = ON._replace(argument={"action": "store_true"})
SECONDS = period("seconds", 10**9)


class Setting(NamedTuple):
    """What stands beside an attribute's type."""

    kind: Kind
    option: str = ""
    """The command's option, with the name of its value. It also gives the name of the functions' keyword."""
    help: str = ""
    issuer_option: str = ""
    """An issuer's option, if it has one. `same` stands for the command's."""
    short_option: str = ""

    @property
    def keyword(self) -> str:
        return self.option.partition(" ")[0].removeprefix("--").replace("-", "_")

    @property
    def turns_off(self) -> bool:
        """Whether giving the option sets the attribute to False."""
        return self.kind is OFF

    def argument(self, option: str) -> tuple[str, dict[str, Any]]:
        """The flag and the keyword arguments for argparse's `add_argument`."""
        flag, _, metavar = (self.option if option == "same" else option).partition(" ")
        return flag, {"help": self.help, **self.kind.argument} | ({"metavar": metavar} if metavar else {})
