"""Records that only wrap the real ones, as a page of an API's answer does, or an object that is keyed by id."""

import json
import re
import shlex
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from issuary._formats.records import Record, decode_record
from issuary.errors import RecordError

KEY_FIELD = "_key"
"""Where `with_keys` puts the key under which a record stood."""


def explode_advice(line: bytes, id_keys: Collection[str]) -> str | None:
    """Advice on `--explode` for a record that lacks the id, but seems to hold the real records. Otherwise None."""
    try:
        record = decode_record(line)
    except RecordError:
        return None
    if not record.keys().isdisjoint(id_keys):
        return None
    for path, value in _members(record):
        if isinstance(value, list) and any(_has_id(element, id_keys) for element in value):
            return f"The records seem to be in a list. Give {_option(path + '[]' if _has_wildcard(path) else path)}"
        if path.endswith("*") and _has_id(value, id_keys):
            return f"The records seem to be the values of an object. Give {_option(path)}"
    # Further down, such an object is usual in an ordinary record, as with prices by currency.
    if _are_alike(values := list(record.values())) and isinstance(values[0], dict):
        return f"The ids seem to be the keys of an object. Give {_option('with_keys(@)')} and --id {KEY_FIELD}"
    return None


def _members(record: Record) -> Iterator[tuple[str, Any]]:
    """The values in a record with their JMESPath, outermost first. Of values that are alike, one stands for all."""
    objects = deque([("", record)])
    while objects:
        prefix, fields = objects.popleft()
        if _are_alike(values := list(fields.values())):
            members = {"*": max(values, key=len)}
        else:
            members = {_identifier(key): value for key, value in fields.items()}
        for name, value in members.items():
            yield prefix + name, value
            if isinstance(value, dict):
                objects.append((f"{prefix}{name}.", value))


def _are_alike(values: list[Any]) -> bool:
    """Whether there are several values, and all are objects with a field in common, or all lists of such objects."""
    is_of_lists = all(isinstance(value, list) for value in values)
    objects = [value[0] for value in values if value] if is_of_lists else values
    return (
        len(objects) > 1
        and all(isinstance(value, dict) for value in objects)
        and bool(set(objects[0]).intersection(*objects))
    )


def _identifier(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key)


def _has_wildcard(path: str) -> bool:
    return "*" in path.split(".")


def _has_id(element: object, id_keys: Collection[str]) -> bool:
    return isinstance(element, dict) and not element.keys().isdisjoint(id_keys)


def _option(expression: str) -> str:
    return f"--explode {shlex.quote(expression)} (explode_input_items)"
