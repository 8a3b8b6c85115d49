"""Whether two records of an id say the same.

Nearly all records are spelt as they were last time, which equal digests prove. The others are compared by value.
"""

import io
from collections.abc import Iterable
from itertools import compress
from operator import ne

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from issuary._engine.blocks import stamps
from issuary._formats.records import DECODE_ERRORS, decode_exactly, decode_raw_values, encode_line
from issuary._formats.shape import CHANGE, KEYWORDS, PREVIOUS, Shape
from issuary._formats.spans import Spans
from issuary._rounds.columns.equality import Equality, canonical_form, value_of_raw
from issuary._rounds.config import Comparison

Digests = NDArray[np.uint64]
RawFields = dict[str, msgspec.Raw | None]

_NEVER_COMPARED = ("input_source", KEYWORDS, CHANGE, PREVIOUS)
_EXACTLY = Equality()


class Comparer:
    """Applies a `Comparison`. Its methods take lines without their newlines."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._equality = Equality(comparison.tolerances, comparison.loose)
        left_out = set() if comparison.compared else {*_NEVER_COMPARED, *comparison.unseen}
        self._left_out = {False: left_out, True: left_out and left_out | {"id"}}
        """The fields that a digest leaves out, by whether the record has stamps."""
        settings = [*comparison[:3], *filter(None, comparison[3:])]
        self._salt = np.uint64(xxh3_64_intdigest(encode_line(settings)))

    def digests(self, lines: Spans) -> Digests:
        """Hash each line. That covers all fields that are not ignored, since a snapshot must be current in each."""
        first, ignored = lines.data[: lines.ends[0]] if len(lines.ends) else b"", self._comparison.ignored
        has_stamps = b'"input_source"' in first
        if has_stamps and not ignored and ((cuts := stamps.earlier_stamps(lines)) >= 0).all():
            texts: Iterable[bytes] = lines._replace(ends=cuts).texts()
        elif has_stamps or ignored:
            texts = io.BytesIO(Shape((), (*ignored, "input_source"), False).with_kept_fields(bytes(lines.data)))
        else:
            texts = io.BytesIO(lines.data)
        digests = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(lines.ends))
        # What was equal under other settings need not be so under these.
        return digests ^ self._salt

    def differences(self, old_lines: list[bytes], new_lines: list[bytes]) -> list[RawFields]:
        """For each pair of lines: the old value of each compared field that differs."""
        return list(map(self._difference, self._views(old_lines), self._views(new_lines)))

    def only_path(self, name: str, old_line: bytes, new_line: bytes) -> str:
        """Return the innermost path under which two lines differ. They must differ only in the field `name`."""
        old, new = (value_of_raw(fields_of(line).get(name)) for line in self._views([old_line, new_line]))
        return self._equality.innermost_difference(name, old, new)

    def value_digests(self, lines: list[bytes]) -> Digests:
        """Lines with the same compared values have the same one, whatever their spelling and their source."""
        digests = []
        for fields in map(fields_of, self._views(lines)):
            left_out = self._left_out["input_source" in fields] | {"source"}
            values = {name: value_of_raw(raw) for name, raw in fields.items() if name not in left_out}
            digests.append(xxh3_64_intdigest(canonical_form(values).encode(errors="surrogatepass")))
        return np.array(digests, np.uint64)

    def _views(self, lines: list[bytes]) -> list[bytes]:
        """The lines with only those of their fields that are compared."""
        shape = Shape(self._comparison.compared, self._comparison.ignored, False)
        return shape.with_kept_fields(b"\n".join([*lines, b""])).split(b"\n")[:-1] if shape.changes_records else lines

    def _difference(self, old_line: bytes, new_line: bytes) -> RawFields:
        if old_line == new_line:
            return {}
        old, new = fields_of(old_line), fields_of(new_line)
        return _differing(old, new, self._left_out["input_source" in old or "input_source" in new], self._equality)


def undelivered_values(old_line: bytes, new_line: bytes) -> RawFields:
    """The old value of each field that has another in the new line, whether that counts as a change or not."""
    return _differing(fields_of(old_line), fields_of(new_line), set(_NEVER_COMPARED), _EXACTLY)


def _differing(
    old: dict[str, msgspec.Raw], new: dict[str, msgspec.Raw], left_out: set[str], equality: Equality
) -> RawFields:
    if list(old) == list(new):
        names = list(compress(old, map(ne, old.values(), new.values())))
    else:
        names = [name for name in old | new if old.get(name) != new.get(name)]
    return {
        name: old.get(name)
        for name in names
        if name not in left_out and not equality.holds(name, value_of_raw(old.get(name)), value_of_raw(new.get(name)))
    }


def fields_of(line: bytes) -> dict[str, msgspec.Raw]:
    try:
        return decode_raw_values(line)
    except DECODE_ERRORS:
        return {name: msgspec.Raw(encode_line(value)[:-1]) for name, value in decode_exactly(line).items()}
