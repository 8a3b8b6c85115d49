"""The declared front end: records are never built, and their bytes pass through."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Annotated, Any

import msgspec
import numpy as np

from shub_workflow._engine.block import Block, Findings, Origin, Stamps
from shub_workflow._engine.ids import IdFields, Mask
from shub_workflow._engine.keywords import keyword_texts
from shub_workflow._engine.rejects import Rejection
from shub_workflow._formats.fields import ABSENT, FieldReader, top_level_keys
from shub_workflow._formats.lines import is_utf8, split_lines
from shub_workflow._formats.records import DECODE_ERRORS
from shub_workflow._formats.shape import KEYWORDS, check_required
from shub_workflow.errors import RecordError

_STAMPS = ("id", "input_source")


def _plain_decoder(id_key: str, absent: tuple[str, ...]) -> Callable[[bytes], Any]:
    """Accepts only the commonest kind of record, which needs no further look: text for an id, and nothing special."""
    fields: list[Any] = [
        ("id", Annotated[str, msgspec.Meta(min_length=1)]),
        ("source", str | msgspec.UnsetType, ABSENT),
    ]
    fields += [(f"no_{name}", msgspec.UnsetType, ABSENT) for name in absent]
    names = {"id": id_key} | {f"no_{name}": name for name in absent}
    return msgspec.json.Decoder(msgspec.defstruct("Plain", fields, rename=names, gc=False)).decode


class FieldScanner:
    def __init__(self, id_fields: IdFields, stamping: bool, required: Sequence[str]) -> None:
        self._required = [name for name in required if not (stamping and name in _STAMPS)]
        self._id_fields = id_fields
        self._stamping = stamping
        special = (KEYWORDS, *_STAMPS) if stamping else ()
        self._reader = FieldReader([*id_fields.keys, "source", *special, *top_level_keys(self._required)])
        is_simple = len(id_fields.names) == len(id_fields.keys) == 1 and id_fields.keys[0] not in ("source", *special)
        self._decode_plain = _plain_decoder(id_fields.keys[0], special) if is_simple and not self._required else None

    def __call__(self, data: bytes, origin: Origin) -> Block:
        is_ascii = data.isascii()
        lines, known_utf8 = split_lines(data, is_ascii), is_ascii or is_utf8(data)
        findings = Findings(lines=len(lines))
        if known_utf8 and self._decode_plain:
            with suppress(*DECODE_ERRORS):
                rows = list(map(self._decode_plain, lines))
                findings.balance.read = len(lines)
                ids, sources = [row.id for row in rows], [row.source for row in rows]
                return self._block(origin, ids, lines, sources, {}, findings, None)

        rows, errors = self._reader.read(lines, known_utf8)
        ids = self._ids(rows, errors)
        self._check_required(rows, origin, errors)
        if errors:
            findings.rejections = [
                Rejection(position + 1, errors[position], lines[position])
                for position in sorted(errors)
                if not lines[position].isspace()
            ]
            usable = [position not in errors for position in range(len(lines))]
            ids, lines, rows = (list(compress(values, usable)) for values in (ids, lines, rows))
        findings.balance.rejected = len(findings.rejections)
        findings.balance.read = len(lines) + len(findings.rejections)

        keywords, stamps_present = {}, None
        if self._stamping:
            if values := self._column_if_used(rows, KEYWORDS):
                keywords = {n: texts for n, value in enumerate(values) if value and (texts := keyword_texts(value))}
            if columns := [column for name in _STAMPS if (column := self._column_if_used(rows, name))]:
                stamps_present = np.any([[value is not ABSENT for value in column] for column in columns], axis=0)
        return self._block(origin, ids, lines, self._reader.column(rows, "source"), keywords, findings, stamps_present)

    def _block(
        self,
        origin: Origin,
        ids: list[str],
        lines: list[bytes],
        sources: list[object],
        keywords: dict[int, list[str]],
        findings: Findings,
        to_replace: Mask | None,
    ) -> Block:
        fields = {"input_source": origin.input_source}
        if origin.source is not None and sources.count(origin.source) < len(sources):
            fields = {"source": origin.source, **fields}
            if sources.count(ABSENT) < len(sources):
                has_source = np.array([source is not ABSENT for source in sources])
                to_replace = has_source if to_replace is None else has_source | to_replace
            sources = [origin.source] * len(sources)
        return Block(ids, lines, sources, keywords, findings, Stamps(fields, to_replace) if self._stamping else None)

    def _check_required(self, rows: list[Any], origin: Origin, errors: dict[int, str]) -> None:
        for name in self._required:
            if name != "source" or origin.source is None:
                values, outer = (self._reader.column(rows, key) for key in (name, name.partition(".")[0]))
                for position in [position for position, value in enumerate(values) if not value]:
                    try:
                        check_required({name.partition(".")[0]: outer[position], name: values[position]}, [name])
                    except RecordError as error:
                        errors.setdefault(position, str(error))

    def _column_if_used(self, rows: list[Any], name: str) -> list[Any] | None:
        values = self._reader.column(rows, name)
        return values if values.count(ABSENT) < len(values) else None

    def _ids(self, rows: list[Any], errors: dict[int, str]) -> list[Any]:
        """One for each row. Where there is none, `errors` says why."""
        keys = self._id_fields.keys
        columns = [self._reader.column(rows, key) for key in keys]
        ids = columns[0]
        doubtful: Sequence[int]
        if len(keys) > 1 or len(self._id_fields.names) > 1:
            ids, doubtful = ids.copy(), range(len(ids))
        elif set(map(type, ids)) == {str} and all(ids):
            return ids
        else:
            doubtful = [position for position, value in enumerate(ids) if type(value) is not str or not value]
        for position in doubtful:
            try:
                ids[position] = self._id_fields.of(
                    {key: column[position] for key, column in zip(keys, columns, strict=True)}
                )
            except RecordError as error:
                errors.setdefault(position, str(error))
        return ids
