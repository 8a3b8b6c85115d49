"""The parser for declared fields: records are never built, and their bytes pass through."""

from functools import lru_cache, partial
from itertools import compress
from typing import Any

import numpy as np

from issuary._engine.blocks import stamps
from issuary._engine.blocks.block import Block, Rules, Text
from issuary._engine.blocks.ids import IdFields, NoId
from issuary._engine.checks.item_schema import item_schema
from issuary._engine.clean_ids import Cleaning
from issuary._engine.rejects.judging import Rejection
from issuary._formats.fields import ABSENT, FieldReader, top_level_keys, values_at
from issuary._formats.lines import is_utf8, tidy_lines
from issuary._formats.shape import Shape, check_required
from issuary._formats.spans import Positions, Spans, lines_in
from issuary.errors import RecordError


@lru_cache(8)
def _readers(
    id_names: tuple[str, ...],
    cleaning: Cleaning | None,
    required: tuple[str, ...],
    wanted: tuple[str, ...],
    rounded: tuple[str, ...],
    shape: Shape,
) -> tuple[IdFields, FieldReader]:
    id_fields, has_stamps = IdFields(id_names, cleaning, shape.types) if id_names else NoId(), shape.has_stamps
    decoded = [*id_fields.keys, "source", *top_level_keys(required), *wanted, *shape.typed_keys]
    return id_fields, FieldReader(decoded, stamps.NAMES if has_stamps else (), rounded)


def parse_declared(texts: list[Text], rules: Rules) -> Block:
    has_stamps, source = rules.shape.has_stamps, texts[0].part.origin.source
    given = {*(stamps.NAMES if has_stamps else ()), *(() if source is None else ["source"])}
    required = tuple(name for name in rules.required if name not in given)
    wanted = tuple(name for column in rules.key_columns for name in column.fields if name not in given)
    rounded = tuple(name for column in rules.key_columns for name in column.rounded_fields if name not in given)
    id_fields, reader = _readers(rules.id_fields, rules.cleaning, required, wanted, rounded, rules.shape)

    tidy = [tidy_lines(text.data) for text in texts]
    lines = lines_in(data := b"".join(tidy))
    part_ends = lines.ends.searchsorted(np.cumsum(list(map(len, tidy))), "right")
    part_numbers = np.arange(len(texts)).repeat(np.diff(part_ends, prepend=0))
    rows, errors = reader.read_block(lines, is_utf8(data))
    id_columns = {key: reader.column(rows, key) for key in id_fields.keys}
    ids = id_fields.of_many(id_columns, errors) if id_columns else [""] * len(rows)
    if rules.item_schema:
        item_schema(rules.item_schema).check_many(lines, errors, source)
    _check_required(reader, rows, required, errors)
    rules.shape.check_many(lines, partial(reader.column, rows), errors)
    _note_findings(texts, lines, part_ends, part_numbers, errors)
    if errors:
        usable = np.ones(len(rows), bool)
        usable[list(errors)] = False
        ids, rows = (list(compress(values, usable.tobytes())) for values in (ids, rows))
        lines, part_numbers = lines.take(usable), part_numbers[usable]

    sources = reader.column(rows, "source")
    decoded = {name: partial(_values_of, reader, rows, name) for name in (*wanted, *rounded)}
    if not has_stamps or rules.are_stamped:
        return Block(texts, ids, [lines], sources, decoded, rules)
    fields = [{"input_source": text.part.origin.input_source} for text in texts]
    to_replace = reader.which_have(rows, stamps.NAMES)
    if source is not None and sources.count(source) < len(sources):
        fields = [{"source": source, **gained} for gained in fields]
        if sources.count(ABSENT) < len(sources):
            has_source = np.array([own is not ABSENT for own in sources])
            to_replace = has_source if to_replace is None else has_source | to_replace
        sources = [source] * len(sources)
    columns = stamps.stamped(lines, ids, fields, part_numbers, to_replace)
    return Block(texts, ids, columns, sources, decoded, rules)


def _values_of(reader: FieldReader, rows: list[Any], name: str) -> list[Any] | None:
    return reader.column(rows, name) if reader.any_has(rows, name) else None


def _check_required(reader: FieldReader, rows: list[Any], required: tuple[str, ...], errors: dict[int, str]) -> None:
    for name in required:
        values = values_at({key: reader.column(rows, key) for key in top_level_keys([name])}, name)
        for position in [position for position, value in enumerate(values) if not value]:
            try:
                check_required({name: values[position]}, [name])
            except RecordError as error:
                errors.setdefault(position, str(error))


def _note_findings(
    texts: list[Text], lines: Spans, part_ends: Positions, part_numbers: Positions, errors: dict[int, str]
) -> None:
    starts = [0, *part_ends.tolist()]
    for (part, _), start, end in zip(texts, starts, starts[1:], strict=False):
        part.lines = part.records = part.balance.read = end - start
    positions = np.array(sorted(errors), np.intp)
    for position, line in zip(positions.tolist(), lines.take(positions).texts(), strict=True):
        part = texts[part_numbers[position]].part
        part.records -= 1
        if line.isspace():
            part.balance.read -= 1
        else:
            part.balance.rejected += 1
            part.rejections.append(Rejection(position - starts[part_numbers[position]] + 1, errors[position], line))
