"""What an id is, and the two things computed from it: its fingerprint and its slot."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest, xxh3_128_intdigest

from issuary._engine.clean_ids import Cleaning
from issuary._formats.declared_types import converter_of, is_decimal, whole_number
from issuary._formats.fields import ABSENT, top_level_keys, value_at, values_at
from issuary._formats.records import Record, Verbatim, describe_type, encode_line, encode_texts
from issuary.errors import ConfigurationError, RecordError

try:
    from _md5 import md5  # Twice as fast as OpenSSL's on short texts, but not in every build of Python.
except ImportError:
    from hashlib import md5

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_EMPTY: tuple[Any, ...] = (ABSENT, None, "", [])

TextOf = Callable[[Any, str], str]
"""Gives the text of an id, or of a part of one, from its value and from what an error is to call it."""


def id_text(value: Any, what: str = "the id") -> str:
    """An id is text. A number counts as its JSON text, and a tuple as the JSON list of its parts' texts.

    A whole number has no point, so 7 and 7.0 are one id. A list of one, as Scrapy's item loaders make, counts as its
    element.
    """
    if isinstance(value, str) and value:
        return str.__str__(value)
    if isinstance(value, tuple) and value:
        return _joined(_part_texts(value, what))
    if isinstance(value, list):
        if len(value) == 1 and not isinstance(value[0], list):
            return id_text(value[0], what)
        remedy = ". Name one of them by its position, as in url.0" if value else ""
        raise RecordError(f"{what} is a list of {len(value)} values, not text or a number{remedy}")
    if value is ABSENT or value is None or isinstance(value, str):
        raise RecordError(f"{what} is {'missing' if value is ABSENT else 'null' if value is None else 'empty'}")
    if isinstance(value, int) and not isinstance(value, bool):
        return int.__repr__(value)
    if isinstance(value, float) and (whole := whole_number(value)) is not None:
        return str(whole)
    if isinstance(value, Verbatim) and value.text not in _NON_FINITE:
        return value.text
    if isinstance(value, float):
        if not math.isfinite(value):
            raise RecordError(f"{what} is not a finite number")
        return float.__repr__(value)
    raise RecordError(f"{what} is {describe_type(value)}, not text or a number")


def _part_text(value: Any, what: str) -> str:
    """Among several parts, one may be empty, or true or false. Alone, that would let only a few records through."""
    single = value[0] if isinstance(value, list) and len(value) == 1 else value
    if single in _EMPTY:
        return ""
    return str(single).lower() if isinstance(single, bool) else id_text(value, what)


def _part_texts(values: tuple[Any, ...], what: str) -> list[str]:
    texts = [value if type(value) is str else _part_text(value, f"a part of {what}") for value in values]
    if not any(texts):
        raise RecordError(f"each part of {what} is missing, null or empty")
    return texts


def _joined(parts: list[str]) -> str:
    return encode_line(parts)[:-1].decode()


def _as_declared(type_name: str, text_of: TextOf, value: Any, what: str) -> str:
    """A declared type decides whether a whole number with a point, such as 7.0, is a number or text."""
    single = value[0] if isinstance(value, list) and len(value) == 1 else value
    if type_name == "text" and isinstance(single, float) and math.isfinite(single):
        return str(converter_of("text")(single))
    if type_name != "text" and isinstance(single, str):
        with suppress(ValueError):
            if (whole := converter_of("int")(single)) is not None:
                return str(whole)
    return text_of(value, what)


def cleaned_id(value: Any, cleaning: Cleaning | None) -> str:
    """Return the text of an id, with each of its parts cleaned."""
    if cleaning and isinstance(value, tuple):
        return _joined(cleaning.of_many(_part_texts(value, "the id")))
    return cleaning.of(id_text(value)) if cleaning else id_text(value)


class IdFields:
    """The declared fields of an id: names, or dotted paths into nested objects."""

    def __init__(
        self, declared: str | Sequence[str], cleaning: Cleaning | None = None, types: Sequence[tuple[str, str]] = ()
    ) -> None:
        """`types` has the declared types of any fields."""
        self._cleaning = cleaning
        self.names = [declared] if isinstance(declared, str) else list(declared)
        if not self.names or not all(isinstance(name, str) and name for name in self.names):
            raise ConfigurationError(f"The id field {declared!r} is no field name. Give a name, or a tuple of names.")
        self.keys = top_level_keys(self.names)
        text_of: TextOf = id_text if len(self.names) == 1 else _part_text
        typed = {
            name: partial(_as_declared, kind, text_of)
            for name, kind in types
            if kind in ("text", "int", "float") or is_decimal(kind)
        }
        self._parts = [(name, f"the id field {name!r}", typed.get(name, text_of)) for name in self.names]
        self._parsed = {name for name, kind in types if name in typed and kind != "text"}
        """The fields in which text may spell a number."""
        self._all_are_empty = f"each of the id fields {', '.join(map(repr, self.names))} is missing, null or empty"

    def of(self, record: Record) -> str:
        texts = [text_of(value_at(record, name), what) for name, what, text_of in self._parts]
        if not any(texts):
            raise RecordError(self._all_are_empty)
        texts = self._cleaning.of_many(texts) if self._cleaning else texts
        return texts[0] if len(texts) == 1 else _joined(texts)

    def of_many(self, columns: Mapping[str, list[Any]], errors: dict[int, str]) -> list[str]:
        """Return many records' ids, given the column of each of `keys`. For one that has none, `errors` says why."""
        parts = [
            _id_texts(values_at(columns, name), text_of, what, errors, name in self._parsed)
            for name, what, text_of in self._parts
        ]
        if len(parts) > 1 and not any(map(all, parts)):
            for position, texts in enumerate(zip(*parts, strict=True)):
                if not any(texts):
                    errors.setdefault(position, self._all_are_empty)
        parts = list(map(self._cleaning.of_many, parts)) if self._cleaning else parts
        return parts[0] if len(parts) == 1 else encode_texts(list(zip(*parts, strict=True)))


class NoId(IdFields):
    """The id of a stage that only converts. Every record has the same, empty id, and no repeat is dropped."""

    def __init__(self) -> None:
        self.names, self.keys = [], []

    def of(self, record: Record) -> str:
        return ""


def _id_texts(values: list[Any], text_of: TextOf, what: str, errors: dict[int, str], is_parsed: bool) -> list[str]:
    kinds = set(map(type, values))
    if kinds == {str} and all(values) and not is_parsed:
        return values
    if kinds == {int}:
        return list(map(str, values))
    texts = values.copy()
    for position in [
        position for position, value in enumerate(values) if is_parsed or type(value) is not str or not value
    ]:
        try:
            texts[position] = text_of(values[position], what)
        except RecordError as error:
            texts[position] = ""
            errors.setdefault(position, str(error))
    return texts


def to_utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def all_to_utf8(texts: list[str]) -> list[bytes]:
    try:
        return list(map(str.encode, texts))
    except UnicodeEncodeError:
        return list(map(to_utf8, texts))


class Fingerprints(NamedTuple):
    """96 bits of each id's XXH3-128: the top 64 and the bottom 32."""

    high: NDArray[np.uint64]
    low: NDArray[np.uint32]

    def take(self, positions: NDArray[np.intp]) -> "Fingerprints":
        return Fingerprints(self.high.take(positions), self.low.take(positions))


def sorting_order(high: NDArray[np.uint64]) -> NDArray[np.intp]:
    """A stable `argsort`, at a third of its cost: the lowest bits carry the positions through a plain sort."""
    position_bits = np.uint64((1 << len(high).bit_length()) - 1)
    keyed = high & ~position_bits
    keyed |= np.arange(len(high), dtype=np.uint64)
    keyed.sort()
    keyed &= position_bits
    ordered = high.take(order := keyed.view(np.intp))
    return order[ordered.argsort(kind="stable")] if (ordered[1:] < ordered[:-1]).any() else order


def fingerprints(ids: list[bytes]) -> Fingerprints:
    return digests_as_fingerprints(map(xxh3_128_digest, ids))


def id_digest(text: str) -> bytes:
    """Return an id as `digests_as_fingerprints` takes it."""
    return xxh3_128_digest(to_utf8(text))


def digests_as_fingerprints(digests: Iterable[bytes]) -> Fingerprints:
    halves = np.frombuffer(b"".join(digests), ">u8")
    return Fingerprints(halves[0::2].astype(np.uint64), halves[1::2].astype(np.uint32))


def fingerprint(text: str) -> tuple[int, int]:
    digest = xxh3_128_intdigest(to_utf8(text))
    return digest >> 64, digest & 0xFFFF_FFFF


def hash_mod(text: str, divisor: int) -> int:
    """The slot of an id: the MD5 of its UTF-8 form, as one big-endian number, modulo the number of slots."""
    return int.from_bytes(md5(to_utf8(text)).digest()) % divisor


def slot_numbers(ids: Iterable[bytes], divisor: int) -> NDArray[np.intp]:
    """Return the `hash_mod` of each id."""
    words = np.frombuffer(b"".join([md5(text).digest() for text in ids]), ">u4").reshape(-1, 4).T
    remainders = np.zeros(words.shape[1], np.intp)
    for word in words:
        remainders = (remainders << 32 | word) % divisor
    return remainders
