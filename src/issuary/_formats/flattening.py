"""Nested objects as fields with dotted names."""

from collections.abc import Container
from typing import Any

from issuary._formats.records import Record


def flattened(record: Record, whole: Container[str]) -> Record:
    """The record with dotted names in place of nested objects.

    Lists, and the objects at the paths in `whole`, stay as they are. An object with no fields becomes null.
    """
    flat: Record = {}
    # A stack, as a record may be nested about as deeply as Python can recurse.
    levels = [("", iter(record.items()))]
    while levels:
        prefix, fields = levels[-1]
        for key, value in fields:
            name = prefix + key
            if type(value) is dict and name not in whole:
                if value:
                    levels.append((name + ".", iter(value.items())))
                    break
                value = None
            if name in flat or (prefix and name in record):
                name = _free_name(name, value, flat, record)
            flat[name] = value
        else:
            levels.pop()
    return flat


def _free_name(name: str, value: Any, flat: Record, record: Record) -> str:
    """A name for a value whose dotted name is taken. It gets a number, unless the two values are the same."""
    candidate, number = name, 1
    # To Python, `true` equals 1.
    while (other := flat.get(candidate, record.get(candidate, value))) != value or type(other) is not type(value):
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def parents_of(name: str) -> list[str]:
    """The fields that a dotted name may have come out of, the outermost first."""
    return [name[:position] for position, character in enumerate(name) if character == "."]
