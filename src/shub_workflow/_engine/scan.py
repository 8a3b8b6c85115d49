"""The declared front end: records are never built, and their bytes pass through."""

from collections.abc import Sequence
from functools import cache
from itertools import compress
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Raw, UnsetType, defstruct
from msgspec.json import Decoder

from shub_workflow._engine import stamps
from shub_workflow._engine.block import Block, Findings, Origin
from shub_workflow._engine.ids import IdFields
from shub_workflow._engine.rejects import Rejection
from shub_workflow._formats.fields import ABSENT, FieldReader, decode_each_line, top_level_keys, values_at
from shub_workflow._formats.lines import is_utf8, tidy_lines
from shub_workflow._formats.records import DECODE_ERRORS, decode_raw_values, encode_texts
from shub_workflow._formats.shape import KEYWORDS, check_required
from shub_workflow._formats.spans import Mask, Spans, lines_in
from shub_workflow.errors import RecordError


class _Scanned(NamedTuple):
    ids: list[str]
    lines: Spans
    sources: list[Any]
    has_keywords: bool
    with_stamps: Mask | None
    """The lines that have `id` or `input_source` already, if any do."""


@cache
def _uniform_decoder(id_keys: tuple[str, ...], present: tuple[str, ...], absent: tuple[str, ...]) -> Decoder[Any]:
    """Accepts only records that need no further look: text for each part of the id, and just these special fields."""
    fields: dict[str, tuple[Any, ...]] = {
        "source": (str | UnsetType, ABSENT),
        **dict.fromkeys(absent, (UnsetType, ABSENT)),
        **dict.fromkeys(present, (Raw,)),
        **dict.fromkeys(id_keys, (Annotated[str, Meta(min_length=1)],)),
    }
    described: list[Any] = [(_attribute(key, id_keys), *field) for key, field in fields.items()]
    keys = {_attribute(key, id_keys): key for key in fields}
    return Decoder(defstruct("Uniform", described, rename=keys, kw_only=True, gc=False))


def _attribute(key: str, id_keys: tuple[str, ...]) -> str:
    return f"id_part_{id_keys.index(key)}" if key in id_keys and key != "source" else key


class FieldScanner:
    def __init__(self, id_fields: IdFields, stamping: bool, required: Sequence[str]) -> None:
        self._required = [name for name in required if not (stamping and name in stamps.NAMES)]
        self._id_fields = id_fields
        self._stamping = stamping
        self._special = (KEYWORDS, *stamps.NAMES) if stamping else ()
        self._reader = FieldReader([*id_fields.keys, "source", *top_level_keys(self._required)], self._special)
        has_plain_id = id_fields.names == id_fields.keys and id_fields.keys != ["source"]
        self._may_be_uniform = has_plain_id and not self._required

    def __call__(self, data: bytes, origin: Origin) -> Block:
        is_ascii = data.isascii()
        lines, known_utf8 = lines_in(tidy_lines(data, is_ascii)), is_ascii or is_utf8(data)
        findings = Findings(lines=len(lines.ends))
        if origin.bundled:
            findings.file_numbers = np.arange(len(origin.bundled)).repeat([count for _, count in origin.bundled])
        scanned = self._scan_uniform(lines) if self._may_be_uniform and known_utf8 and findings.lines else None
        scanned = scanned or self._scan_any(lines, known_utf8, origin, findings)
        findings.balance.rejected = len(findings.rejections)
        findings.balance.read = len(scanned.ids) + len(findings.rejections)
        return self._block(scanned, origin, findings)

    def _scan_uniform(self, lines: Spans) -> _Scanned | None:
        """The commonest block, whose records all have the fields of the first. The decoder does all the checking."""
        id_keys = tuple(self._id_fields.keys)
        try:
            first = decode_raw_values(lines.data[: lines.ends[0]])
            present = tuple(name for name in self._special if name in first)
            absent = tuple(name for name in self._special if name not in first)
            rows = decode_each_line(_uniform_decoder(id_keys, present, absent), lines)
        except DECODE_ERRORS:
            return None
        parts = attrgetter(*(_attribute(key, id_keys) for key in id_keys))
        return _Scanned(
            [row.id_part_0 for row in rows] if len(id_keys) == 1 else encode_texts(list(map(parts, rows))),
            lines,
            [row.source for row in rows],
            KEYWORDS in present,
            np.ones(len(rows), bool) if set(present) & set(stamps.NAMES) else None,
        )

    def _scan_any(self, lines: Spans, known_utf8: bool, origin: Origin, findings: Findings) -> _Scanned:
        reader = self._reader
        rows, errors = reader.read_block(lines, known_utf8)
        ids = self._id_fields.of_many({key: reader.column(rows, key) for key in self._id_fields.keys}, errors)
        self._check_required(rows, origin, errors)
        if errors:
            usable = np.ones(len(rows), bool)
            usable[list(errors)] = False
            findings.rejections = [
                Rejection(position + 1, errors[position], line)
                for position, line in zip(sorted(errors), lines.take(~usable).texts(), strict=True)
                if not line.isspace()
            ]
            ids, rows = (list(compress(values, usable.tobytes())) for values in (ids, rows))
            lines = lines.take(usable)
            if findings.file_numbers is not None:
                findings.file_numbers = findings.file_numbers[usable]
        has_keywords = self._stamping and reader.any_has(rows, KEYWORDS)
        with_stamps = reader.which_have(rows, stamps.NAMES) if self._stamping else None
        return _Scanned(ids, lines, reader.column(rows, "source"), has_keywords, with_stamps)

    def _block(self, scanned: _Scanned, origin: Origin, findings: Findings) -> Block:
        ids, lines, sources, has_keywords, to_replace = scanned
        names = [name for name, _ in origin.bundled] or [origin.input_source]
        fields = [{"input_source": name} for name in names]
        if origin.source is not None and sources.count(origin.source) < len(sources):
            fields = [{"source": origin.source, **gained} for gained in fields]
            if sources.count(ABSENT) < len(sources):
                has_source = np.array([source is not ABSENT for source in sources])
                to_replace = has_source if to_replace is None else has_source | to_replace
            sources = [origin.source] * len(sources)
        files = np.zeros(len(ids), np.intp) if findings.file_numbers is None else findings.file_numbers
        gains = stamps.Stamps(fields, files, to_replace) if self._stamping else None
        return Block(ids, lines, sources, has_keywords, findings, gains)

    def _check_required(self, rows: list[Any], origin: Origin, errors: dict[int, str]) -> None:
        for name in self._required:
            if name != "source" or origin.source is None:
                values = values_at({key: self._reader.column(rows, key) for key in top_level_keys([name])}, name)
                for position in [position for position, value in enumerate(values) if not value]:
                    try:
                        check_required({name: values[position]}, [name])
                    except RecordError as error:
                        errors.setdefault(position, str(error))
