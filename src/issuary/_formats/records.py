"""One record as one line of JSON.

msgspec does the work. What Python's `json` writes and msgspec refuses (NaN, Infinity, lone surrogates) goes
through `json` itself.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from operator import or_
from typing import Any, Self

import msgspec

from issuary.errors import RecordError

Record = dict[str, Any]

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_ENCODE_ERRORS = (TypeError, ValueError, RecursionError)

_JSON_TYPE_NAMES = {list: "a list", dict: "an object", str: "text", bool: "true or false", type(None): "null"}


class Verbatim(float):
    """A number that keeps its JSON text, so that it is written as it was read."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


def fits_a_float(text: str) -> bool:
    """Whether a float gives this JSON number back, in its shortest form or in the 17 digits that C writes."""
    number = float(text)
    with suppress(ArithmeticError):  # An exponent can be too large even for a decimal.
        shortest = repr(number)
        return shortest == text or text[-1] in "Ny" or Decimal(text) in (Decimal(shortest), Decimal(f"{number:.17g}"))
    return False


def _fraction(text: str) -> float:
    return (
        float(text)
        if (len(text) < 16 and "e" not in text and "E" not in text) or fits_a_float(text)
        else Verbatim(text)
    )


def encodable(value: Any) -> Any:
    if isinstance(value, Verbatim):
        return msgspec.Raw(value.text)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


_encoder = msgspec.json.Encoder(enc_hook=encodable)
_encode = _encoder.encode
_decode_object = msgspec.json.Decoder(dict, float_hook=_fraction).decode
decode_raw_values = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _as_builtin(value: Any) -> Any:
    return (
        json.loads(bytes(value)) if isinstance(value, msgspec.Raw) else msgspec.to_builtins(value, enc_hook=encodable)
    )


def describe_type(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "a number"
    return _JSON_TYPE_NAMES.get(type(value), f"of type {type(value).__name__}")


def decode_record(line: bytes) -> Record:
    try:
        return _decode_object(line)
    except DECODE_ERRORS:
        return decode_exactly(line)


def decode_exactly(line: bytes) -> Record:
    """Decode a record with Python's `json`. It is slower, but reads all that Python writes, and keeps numbers' text."""
    try:
        value = json.loads(line.decode(), parse_constant=Verbatim, parse_float=Verbatim)
    except UnicodeDecodeError as error:
        raise RecordError(f"not UTF-8 text (byte {error.start + 1}), so perhaps it needs --encoding") from None
    except json.JSONDecodeError as error:
        raise RecordError(f"not JSON ({error.msg}: character {error.pos + 1})") from None
    except RecursionError:
        raise RecordError("nested too deeply") from None
    except ValueError:
        raise RecordError("holds a number with more digits than Python reads") from None
    if not isinstance(value, dict):
        raise RecordError(f"not a JSON object but {describe_type(value)}")
    return value


def encode_line(value: Any) -> bytes:
    """Encode a value as JSON and a newline. Dates become ISO text, decimals text, and sets lists."""
    try:
        return _encode(value) + b"\n"
    except _ENCODE_ERRORS:
        pass
    try:
        text = json.dumps(value, separators=(",", ":"), default=_as_builtin)
    except _ENCODE_ERRORS as error:
        raise RecordError(f"cannot be written: {error}") from None
    return text.encode() + b"\n"


def encode_lines(values: Sequence[Any]) -> bytes:
    try:
        return _encoder.encode_lines(values)
    except _ENCODE_ERRORS:
        return b"".join(map(encode_line, values))


def encode_texts(values: Sequence[Any]) -> list[str]:
    """The JSON text of each value."""
    return encode_lines(values).decode().split("\n")[:-1]


def append_line(value: Any, lines: bytearray) -> None:
    """Append what `encode_line` would return, with no bytes object in between."""
    start = len(lines)
    try:
        _encoder.encode_into(value, lines, start)
        lines += b"\n"
    except _ENCODE_ERRORS:
        del lines[start:]
        lines += encode_line(value)


Edit = Callable[[Record], Record]


def all_edited(lines: list[bytes], edits: Iterable[Edit]) -> bytes:
    """Each line's record, as its edit returns it. Values are mostly `msgspec.Raw`, and so keep their bytes."""
    return b"".join(map(_edited, lines, edits))


def _edited(line: bytes, edit: Edit) -> bytes:
    try:
        return _encode(edit(decode_raw_values(line))) + b"\n"
    except (*DECODE_ERRORS, UnicodeEncodeError):
        return encode_line(edit(decode_exactly(line)))


def with_fields(line: bytes, fields: Record) -> bytes:
    """The record with these fields replaced in place or appended. The other values keep their bytes."""
    return _edited(line, lambda record: record | fields)


def all_with_fields(lines: list[bytes], fields: list[Record]) -> bytes:
    """`with_fields` of each line and its own fields."""
    try:
        return _encoder.encode_lines(list(map(or_, map(decode_raw_values, lines), fields)))
    except (*DECODE_ERRORS, UnicodeEncodeError):
        return b"".join(map(with_fields, lines, fields))
