"""The values that can still be made out in a line that is no record, such as one that was cut."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

# A value counts only if its end is there, so that "P999 is not taken for the whole of "P99999".
_WHOLE_VALUE = r'"(?:[^"\\]|\\.){0,4000}+"|-?\d[\d.eE+-]{0,40}+(?=\s*[,}\]])'
_JSON_FIELD = re.compile(rf'"(?P<name>[^"\\]{{1,200}}+)"\s*+:[\s\[]*+(?P<value>{_WHOLE_VALUE})')
_CELL = re.compile(r'"(?P<quoted>[^"]*)"|(?P<bare>[^,;|\t\r\n<>"]+)')


def values_in(line: bytes, name: str | None = None) -> Iterator[str]:
    """The texts and numbers of a broken JSON line: all of them, or those of the fields with this name.

    The line of a table has no names, so it gives each of its cells.
    """
    text = line.decode(errors="replace")
    if not text.lstrip().startswith(("{", "[")) and not _JSON_FIELD.search(text):
        yield from ((cell["quoted"] or cell["bare"] or "").strip() for cell in _CELL.finditer(text))
        return
    for field in _JSON_FIELD.finditer(text):
        if name in (None, field["name"]):
            with suppress(ValueError):
                yield json.loads(field["value"], parse_int=str, parse_float=str, strict=False)


def fields_in(line: bytes) -> dict[str, str]:
    """The fields of a broken JSON line that hold text or a number, at any depth. Of equal names the first counts."""
    fields: dict[str, str] = {}
    for field in _JSON_FIELD.finditer(line.decode(errors="replace")):
        with suppress(ValueError):
            fields.setdefault(field["name"], json.loads(field["value"], parse_int=str, parse_float=str, strict=False))
    return fields
