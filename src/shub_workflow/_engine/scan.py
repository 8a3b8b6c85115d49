"""The declared front end: records are never built, and their bytes pass through."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Annotated, Any

import msgspec
import numpy as np

from shub_workflow._engine import stamps
from shub_workflow._engine.block import Block, Findings, Origin
from shub_workflow._engine.ids import IdFields
from shub_workflow._engine.rejects import Rejection
from shub_workflow._formats.fields import ABSENT, FieldReader, decode_each_line, top_level_keys
from shub_workflow._formats.lines import is_utf8, tidy_lines
from shub_workflow._formats.records import DECODE_ERRORS
from shub_workflow._formats.shape import KEYWORDS, check_required
from shub_workflow._formats.spans import Mask, Spans, lines_in
from shub_workflow.errors import RecordError


def _plain_decoder(id_key: str, absent: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Accepts only the commonest kind of record, which needs no further look: text for an id, and nothing special."""
    fields: list[Any] = [
        ("id", Annotated[str, msgspec.Meta(min_length=1)]),
        ("source", str | msgspec.UnsetType, ABSENT),
    ]
    fields += [(f"no_{name}", msgspec.UnsetType, ABSENT) for name in absent]
    names = {"id": id_key} | {f"no_{name}": name for name in absent}
    return msgspec.json.Decoder(msgspec.defstruct("Plain", fields, rename=names, gc=False))


class FieldScanner:
    def __init__(self, id_fields: IdFields, stamping: bool, required: Sequence[str]) -> None:
        self._required = [name for name in required if not (stamping and name in stamps.NAMES)]
        self._id_fields = id_fields
        self._stamping = stamping
        special = (KEYWORDS, *stamps.NAMES) if stamping else ()
        self._reader = FieldReader([*id_fields.keys, "source", *top_level_keys(self._required)], undecoded=special)
        is_simple = len(id_fields.names) == len(id_fields.keys) == 1 and id_fields.keys[0] not in ("source", *special)
        self._plain = _plain_decoder(id_fields.keys[0], special) if is_simple and not self._required else None

    def __call__(self, data: bytes, origin: Origin) -> Block:
        is_ascii = data.isascii()
        lines, known_utf8 = lines_in(tidy_lines(data, is_ascii)), is_ascii or is_utf8(data)
        findings = Findings(lines=len(lines.ends))
        if origin.bundled:
            findings.file_numbers = np.arange(len(origin.bundled)).repeat([count for _, count in origin.bundled])
        if known_utf8 and self._plain:
            with suppress(*DECODE_ERRORS):
                rows = decode_each_line(self._plain, lines)
                findings.balance.read = len(rows)
                ids, sources = [row.id for row in rows], [row.source for row in rows]
                return self._block(origin, ids, lines, sources, False, findings, None)

        rows, errors = self._reader.read_block(lines, known_utf8)
        ids = self._id_fields.of_many({key: self._reader.column(rows, key) for key in self._id_fields.keys}, errors)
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
        findings.balance.rejected = len(findings.rejections)
        findings.balance.read = len(rows) + len(findings.rejections)

        has_keywords = self._stamping and self._reader.any_has(rows, KEYWORDS)
        stamped = self._reader.which_have(rows, stamps.NAMES) if self._stamping else None
        return self._block(origin, ids, lines, self._reader.column(rows, "source"), has_keywords, findings, stamped)

    def _block(
        self,
        origin: Origin,
        ids: list[str],
        lines: Spans,
        sources: list[object],
        has_keywords: bool,
        findings: Findings,
        to_replace: Mask | None,
    ) -> Block:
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
                values, outer = (self._reader.column(rows, key) for key in (name, name.partition(".")[0]))
                for position in [position for position, value in enumerate(values) if not value]:
                    try:
                        check_required({name.partition(".")[0]: outer[position], name: values[position]}, [name])
                    except RecordError as error:
                        errors.setdefault(position, str(error))
