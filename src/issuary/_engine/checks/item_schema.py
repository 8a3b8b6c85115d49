"""A JSON Schema that every record must meet."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import compress, count, filterfalse
from operator import not_
from typing import Any, NoReturn

import msgspec

from issuary._formats.records import DECODE_ERRORS, decode_record, encode_line
from issuary._formats.spans import Spans
from issuary.errors import ConfigurationError, RecordError

logger = logging.getLogger("issuary")

_ADDED_BY_STAGES = ("id", "input_source", "original_id", "source")
_decode_lines = msgspec.json.Decoder().decode_lines
_URL = re.compile(
    r"""(?:https?|ftps?)://
    (?: [^\s/?\#@]++ @ )?                                           # a user
    (?: [\w-]++ (?:\.[\w-]++)++ \.? | localhost | \[[\da-f:.]++\] )  # a host
    (?: :\d++ )? (?: [/?\#]\S*+ )?""",
    re.VERBOSE | re.IGNORECASE,
)
_OWN_FORMATS: dict[str, Callable[[str], bool]] = {"url": lambda text: bool(_URL.fullmatch(text))}
"""JSON Schema has no `url`, but the schemas that are written for Spidermon use it."""


def schema_text(given: str | Mapping[str, Any]) -> str:
    """The checked JSON text of a schema given as a file or a dict. Workers get this, as a validator cannot be sent."""
    try:
        if isinstance(given, Mapping):
            text = json.dumps(given)
        else:
            with open(given, "rb") as file:
                text = json.dumps(json.load(file))
        item_schema(text)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        name = given if isinstance(given, str) else "in item_schema"
        cause = str(error).partition("\n")[0]
        raise ConfigurationError(f"The JSON Schema {name} cannot be used: {cause}. Correct it.") from None
    _warn_of_unknown_formats(text)
    return text


@lru_cache(4)  # A stage reads its settings again for each input.
def _warn_of_unknown_formats(text: str) -> None:
    """Warn of each `format` that the validator does not know, as the standard has it pass every value."""
    import jsonschema_rs

    names = set(map(json.loads, re.findall(r'"format": ("(?:[^"\\]|\\.)*")', text))) - _OWN_FORMATS.keys()
    for name in sorted(names):
        # The validator knows the formats of the schema's draft, and which `format` is only a field of an example.
        others = _OWN_FORMATS | dict.fromkeys(names - {name}, bool)
        try:
            jsonschema_rs.validator_for(
                text, formats=others, validate_formats=True, ignore_unknown_formats=False, retriever=_refuse_to_fetch
            )
        except jsonschema_rs.ValidationError:
            logger.warning(
                "The JSON Schema's format %r is unknown to its draft, so it is not checked. "
                "Correct the name, or give a pattern instead.",
                name,
            )


def _refuse_to_fetch(address: str) -> NoReturn:
    raise ValueError("no $ref is fetched, so copy what it names into $defs")


class ItemSchema:
    """Checks records, as JSON, against a schema. A field that a stage added never makes a record fail."""

    def __init__(self, text: str) -> None:
        import jsonschema_rs

        try:
            self._validator = jsonschema_rs.validator_for(
                text, formats=_OWN_FORMATS, validate_formats=True, retriever=_refuse_to_fetch
            )
        except jsonschema_rs.ReferencingError as error:
            raise ValueError(error.message) from None
        self._unnamed = [name for name in _ADDED_BY_STAGES if f'"{name}"' not in text]

    def check(self, item: Any) -> None:
        with suppress(ValueError, TypeError):  # The item may have a value that is not of JSON's own types.
            if self._validator.is_valid(item):
                return
        record = json.loads(encode_line(item), parse_constant=lambda _: None)
        for name in self._unnamed if "input_source" in record else {"source"}.intersection(self._unnamed):
            record.pop(name, None)
        try:
            error = next(iter(self._validator.iter_errors(record)), None)
        except ValueError as unfit:
            raise RecordError(f"cannot be checked against the schema: {unfit}") from None
        if error:
            rule = error.schema_path[-1] if error.schema_path else "false"
            path = ".".join(map(str, error.instance_path))
            # The message may quote the record, so it follows a colon, at which reasons are cut where that matters.
            raise RecordError(f"{path or 'the record'} breaks the schema's rule {rule!r}: {error.message[:200]}")

    def check_many(self, lines: Spans, errors: dict[int, str], source: str | None) -> None:
        """Check each line, and add the failures to `errors` by position.

        The `source` of a job replaces the records' own, as it does for hooks.
        """
        doubtful: Iterable[int] = range(len(lines.ends))
        sets_source = source is not None and "source" not in self._unnamed
        with suppress(*DECODE_ERRORS, ValueError):
            if not errors and not sets_source:
                doubtful = list(compress(count(), map(not_, map(self._validator.is_valid, _decode_lines(lines.data)))))
        for position in filterfalse(errors.__contains__, doubtful):
            line = bytes(lines.data[lines.starts[position] : lines.ends[position]])
            try:
                self.check(decode_record(line) | ({"source": source} if sets_source else {}))
            except RecordError as error:
                errors[position] = str(error)


item_schema = lru_cache(4)(ItemSchema)
