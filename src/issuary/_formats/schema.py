"""The columns of a delivery of tables. They are the same in all its files, but for those that were added since."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from typing import Any

import numpy as np

from issuary._formats.column_kinds import (
    Kind,
    describe_kind,
    describe_value,
    holds,
    is_null,
    leaves,
    python_type,
    scalar_kind,
)
from issuary._formats.flattening import parents_of
from issuary._formats.lines import as_lines
from issuary._formats.records import decode_record, fits_a_float
from issuary._formats.spans import lines_in
from issuary._formats.tables import Decode, check_width, fitting_rows, pieces, row_decoder, row_type
from issuary.errors import RecordError

Columns = dict[str, Kind]

_DEEPEST_NESTING = 8
_MOST_KEYS_IN_A_STRUCT = 100
_MOST_LEAVES_IN_A_COLUMN = 200
_CELLS_PER_CHECK = 1 << 18
_ROWS_EXAMINED_TOGETHER = 64
_LONG_FRACTION = re.compile(rb"[:,\[]\s*(-?(?=[\d.]{17}|[\d.]+[eE]-\d{3})\d+(?=[.eE])[\d.]*(?:[eE][+-]?\d+)?)")
_ENDS_A_NUMBER = np.isin(np.arange(256), list(b",]} \t"))
_WIDER_NUMBERS = {("whole", "fraction"): "fraction", ("whole", "large"): "large"}


class _MisfitError(RecordError):
    """A value that its column cannot hold, and cannot be widened for."""

    def __init__(self, path: str, kind: Kind, value: Any, is_published: bool) -> None:
        wider = "json" if isinstance(value, list | dict) or not isinstance(kind, str) or kind == "nested" else "text"
        target = "a new folder " if is_published else ""
        super().__init__(
            f"the field {path!r} is {describe_value(value)}, but its column holds {describe_kind(kind)}. Correct the "
            f"value, or write {target}with --type {path}={wider} (output_types)"
        )


class Schema:
    """Takes records in, and widens its columns for them as far as the files that are published allow.

    `columns` and `published` are never changed in place, so whoever holds one has a snapshot.
    """

    def __init__(self, declared: Mapping[str, str], is_typed: bool, is_flat: bool = False) -> None:
        """`declared` has the user's kinds by dotted path.

        Unless `is_typed`, only those columns can refuse a value, as in CSV. `is_flat` says that the records' objects
        were flattened.
        """
        self.columns: Columns = {}
        self.published: Columns = {}
        self._declared = declared
        self._is_flat = is_flat
        self._of_others: Columns = {}
        self._takes_anything = False
        self.is_typed = is_typed
        self._decoded_for: Columns | None = None
        self._decode: Decode | None = None
        self.savepoint()

    def savepoint(self) -> None:
        self._saved = self.columns

    def rollback(self) -> None:
        self.columns = self._saved

    def admit(self, line: bytes) -> None:
        """Widen the columns for one record. Raises `RecordError`, with nothing changed, if it does not fit."""
        if not (self._decoded_for is self.columns and self._fits(line)):
            before = self.columns
            self.columns = self._with_record(before, line)
            if self.columns is before:
                self._decoder()

    def admit_all(self, block: bytes) -> bool:
        """Widen the columns for a block's records. Returns False, with nothing changed, if any does not fit.

        Most fit the columns as they are, which msgspec tells fast. Only those near one that does not are examined.
        """
        before = self.columns
        try:
            for piece in filterfalse(self._fits, pieces(block, _CELLS_PER_CHECK // (len(before) + 1))):
                for sample in filterfalse(self._fits, pieces(piece, _ROWS_EXAMINED_TOGETHER)):
                    for line in as_lines(sample):
                        self.columns = self._with_record(self.columns, line)
        except RecordError:
            self.columns = before
            return False
        return True

    def include(self, name: str) -> None:
        """Add the column, whether or not a record so far has it."""
        if name not in self.columns:
            self.columns = self.columns | {name: self._declared.get(name)}

    def follow(self, other: Columns) -> None:
        """Take over the columns that someone else has published in the same folder, wherever our records fit them."""
        taken = {
            name: kind
            for name, kind in other.items()
            if name not in self.published and (name not in self.columns or _covers(kind, self.columns[name]))
        }
        self.published = self.published | taken
        self.columns = self.published | {name: kind for name, kind in self.columns.items() if name not in taken}

    def respect(self, other: Columns) -> None:
        """Give any field that we share with another delivery in the same folder the kind that it has there."""
        self._of_others = other | self._of_others
        self.follow({name: kind for name, kind in other.items() if name in self.columns})

    def admit_queued(self, block: bytes) -> None:
        """Admit records that can no longer be rejected. Raises `RecordError` if one misfits a published column."""
        self._takes_anything = True
        try:
            if not self.admit_all(block):
                for line in as_lines(block):
                    self.admit(line)
        finally:
            self._takes_anything = False

    def publish(self) -> list[str]:
        """Fix the columns, for files that are about to be written. Return the columns that earlier files lack."""
        earlier = self.published
        shown = self._flat_columns() if self._is_flat else self.columns
        if self.is_typed:
            shown = {name: _final_kind(kind) for name, kind in shown.items()}
        self.published = shown
        if self.is_typed:
            self.columns = self.columns | shown
        return list(_additions(earlier, shown)) if earlier else []

    def _flat_columns(self) -> Columns:
        """The columns of flattened records, with an object's fields where the object stood.

        An object that is sometimes null needs no column for that.
        """
        positions = {name: position for position, name in enumerate(self.columns)}
        parents = {name: [parent for parent in parents_of(name) if parent in positions] for name in positions}
        emptied = {parent for own in parents.values() for parent in own if self.columns[parent] is None}
        added = [name for name in positions if name not in self.published and name not in emptied]
        added.sort(key=lambda name: min(map(positions.__getitem__, [name, *parents[name]])))
        return {name: self.columns[name] for name in [*self.published, *added]}

    def contradicted(self) -> list[str]:
        """The declared paths whose columns are of another kind."""
        found = {path: _kind_at(self.columns, path) for path in self._declared}
        return [path for path, kind in found.items() if kind not in (None, self._declared[path])]

    def reconsider(self, paths: list[str]) -> None:
        """Let the columns in which these paths lie take their declared kinds, or find them anew."""
        names = [name for name in self.columns if any(f"{path}.".startswith(f"{name}.") for path in paths)]
        self.columns = self.columns | {name: self._declared.get(name) for name in names}

    def _decoder(self) -> Decode | None:
        if self._decoded_for is not self.columns:
            self._decoded_for, self._decode = self.columns, None
            with suppress(ValueError):
                self._decode = row_decoder(row_type({name: python_type(kind) for name, kind in self.columns.items()}))
        return self._decode

    def _fits(self, block: bytes) -> bool:
        return fitting_rows(self._decoder(), block) is not None and not (
            self.is_typed and _may_have_long_fraction(block)
        )

    def _with_record(self, columns: Columns, line: bytes) -> Columns:
        changes = {}
        for name, value in decode_record(line).items():
            kind = self._with_column(name, columns.get(name), value)
            if name not in columns or kind != columns[name]:
                changes[name] = kind
        if changes:
            columns = columns | changes
            check_width(columns)
        return columns

    def _with_column(self, name: str, kind: Kind, value: Any) -> Kind:
        if not self.is_typed and name not in self._declared:
            if value is None and self._is_flat:
                return kind
            return "cell_with_fractions" if isinstance(value, float) or kind == "cell_with_fractions" else "cell"
        published = self.published.get(name, self._of_others.get(name)) if self.is_typed else None
        kind = published if kind is None else kind
        is_nested = isinstance(value, list | dict) and (kind is None or not isinstance(kind, str))
        try:
            wider = self._widened(name, kind, published, value, 0)
        except _MisfitError:
            if any(f"{path}.".startswith(f"{name}.") for path in self._declared) or published is not None:
                raise
            if not is_nested and not self._takes_anything:
                raise
            return "nested" if is_nested else "json"
        if wider != kind and leaves(wider) > _MOST_LEAVES_IN_A_COLUMN:
            if published is not None:
                raise _MisfitError(name, kind, value, True)
            return "nested"
        return wider

    def _widened(self, path: str, kind: Kind, published: Kind, value: Any, depth: int) -> Kind:
        declared = self._declared.get(path)
        if kind is None and not (isinstance(value, list) and declared not in ("json", "keywords")):
            kind = declared
        if is_null(kind, value) or (isinstance(kind, str) and holds(kind, value)):
            return kind
        if isinstance(value, list | dict) and (kind is None or type(kind) is type(value)) and depth < _DEEPEST_NESTING:
            if isinstance(value, list):
                inner = kind and kind[0]
                for element in value:
                    inner = self._widened(path, inner, published and published[0], element, depth + 1)
                return [inner]
            fields = dict(kind or {})
            for key, inner in value.items():
                fields[key] = self._widened(
                    f"{path}.{key}", fields.get(key), (published or {}).get(key), inner, depth + 1
                )
            if len(fields) <= _MOST_KEYS_IN_A_STRUCT:
                return fields
        elif (
            not isinstance(value, list | dict)
            and not isinstance(kind, list | dict)
            and kind != "nested"
            and not declared
        ):
            own = scalar_kind(value)
            wider = own if kind is None else _WIDER_NUMBERS.get((kind, own), "text")
            if published is None or wider == "fraction":
                return wider
        raise _MisfitError(path, kind, value, published is not None)


def all_fit(columns: Columns, block: bytes) -> bool:
    """Whether the columns hold the records as they are. False if that takes a closer look."""
    schema = _schema_of(json.dumps(columns))
    return all(map(schema._fits, pieces(block, _CELLS_PER_CHECK // (len(columns) + 1))))


@lru_cache(2)
def _schema_of(columns: str) -> Schema:
    kinds = json.loads(columns)
    schema = Schema({}, is_typed=not any(str(kind).startswith("cell") for kind in kinds.values()))
    schema.columns = kinds
    return schema


def case_clashes(kind: Kind, prefix: str = "") -> Iterator[list[str]]:
    """Each group of columns, or of fields in one struct, whose names differ only in letter case."""
    if isinstance(kind, list):
        yield from case_clashes(kind[0], prefix)
    elif isinstance(kind, dict):
        spellings: dict[str, list[str]] = {}
        for name, inner in kind.items():
            spellings.setdefault(name.lower(), []).append(prefix + name)
            yield from case_clashes(inner, f"{prefix}{name}.")
        yield from (names for names in spellings.values() if len(names) > 1)


def _final_kind(kind: Kind) -> Kind:
    """The kind with which a column is written.

    One that has only had nulls becomes text, which holds the most. Parquet has no object without fields.
    """
    if isinstance(kind, list):
        return [_final_kind(kind[0])]
    if isinstance(kind, dict):
        return {key: _final_kind(inner) for key, inner in kind.items()} or "nested"
    return kind or "text"


def _covers(kind: Kind, other: Kind) -> bool:
    """Whether a column of `kind` holds every value that one of `other` does."""
    if isinstance(kind, list) and isinstance(other, list):
        return _covers(kind[0], other[0])
    if isinstance(kind, dict) and isinstance(other, dict):
        return all(key in kind and _covers(kind[key], inner) for key, inner in other.items())
    narrower = {"text": ("boolean", "whole", "fraction", "large"), "fraction": ("whole",), "large": ("whole",)}
    narrower["cell_with_fractions"] = ("cell",)
    return other in (None, kind) or (isinstance(kind, str) and other in narrower.get(kind, ()))


def _additions(earlier: Kind, kind: Kind, prefix: str = "") -> Iterator[str]:
    if isinstance(kind, list) and isinstance(earlier, list):
        yield from _additions(earlier[0], kind[0], prefix)
    elif isinstance(kind, dict) and isinstance(earlier, dict):
        for key, inner in kind.items():
            yield from _additions(earlier[key], inner, f"{prefix}{key}.") if key in earlier else [prefix + key]


def _kind_at(kind: Kind, path: str) -> Kind:
    while isinstance(kind, list):
        kind = kind[0]
    if not path or not isinstance(kind, dict):
        return None if path else kind
    first, _, rest = (path, "", "") if path in kind else path.partition(".")
    return _kind_at(kind.get(first), rest)


def _may_have_long_fraction(block: bytes) -> bool:
    """Whether a number may not fit a double. Such a number has 17 digits in a row, or a tiny exponent."""
    if len(block) > 1000:
        codes = np.frombuffer(block, np.uint8)
        in_run = is_numeric = codes - np.uint8(ord(".")) <= ord("9") - ord(".")
        for length in (1, 2, 4, 8, 1):
            in_run = in_run[:-length] & in_run[length:]
        signs = (codes[2:-5] == ord("-")).nonzero()[0] + 2
        is_exponent = (codes[signs - 1] | 0x20 == ord("e")) & _ENDS_A_NUMBER[codes[signs + 4]]
        is_exponent &= is_numeric[signs + np.array([[-2], [1], [2], [3]])].all(0)
        if not len(suspects := np.concatenate((in_run.nonzero()[0], signs[is_exponent]))):
            return False
        lines = lines_in(block)
        block = b"".join(lines.take(np.unique(lines.ends.searchsorted(suspects, "right"))).texts())
    with suppress(ValueError):  # The match may be inside a text, and be no number.
        return not all(fits_a_float(text.decode()) for text in _LONG_FRACTION.findall(block))
    return True
