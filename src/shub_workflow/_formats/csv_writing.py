"""JSON lines as CSV or TSV."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, product
from typing import Any, BinaryIO

import msgspec
import numpy as np
from msgspec.structs import astuple

from shub_workflow._formats.arrow_text import replaced, spliced
from shub_workflow._formats.compression import write_compressed
from shub_workflow._formats.formulas import GUARD, STARTS_A_FORMULA
from shub_workflow._formats.kinds import Format
from shub_workflow._formats.records import encode_lines
from shub_workflow._formats.spans import Positions, lines_in
from shub_workflow._formats.tables import (
    Blocks,
    Decode,
    check_width,
    fitting_rows,
    pieces,
    records_of,
    row_decoder,
    row_type,
)

_CELLS_AT_ONCE = 1 << 17

_BARE, _QUOTED, _GUARDED = range(3)
_OPENINGS = ("", '"', '"' + GUARD)
_CLOSINGS = ("", '"', '"')
_STARTS_A_FORMULA = np.isin(np.arange(256), list(map(ord, STARTS_A_FORMULA)))

_decode_names = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines


class _NewFieldError(Exception):
    pass


def write_csv(blocks: Blocks, columns: Sequence[str], output: Format, file: BinaryIO) -> None:
    """The first records usually have all the fields. If a later one brings another, the file is begun again."""
    delimiter = "," if output.syntax == "csv" else "\t"
    rest = iter(blocks())
    first = list(islice(rest, 1))
    try:
        write_compressed(_as_csv(chain(first, rest), _names(first, columns), delimiter), file, output.compression)
    except _NewFieldError:
        file.seek(0)
        file.truncate()
        write_compressed(_as_csv(blocks(), _names(blocks(), columns), delimiter), file, output.compression)


def _names(blocks: Iterable[bytes], columns: Sequence[str]) -> dict[str, None]:
    names = dict.fromkeys(columns)
    for block in blocks:
        names |= dict.fromkeys(chain.from_iterable(records_of(block, _decode_names)))
        check_width(names)
    return names


def _as_csv(blocks: Iterable[bytes], names: dict[str, None], delimiter: str) -> Iterator[Any]:
    if not names:
        yield b"\r\n"
        if any(map(any, map(records_of, blocks))):
            raise _NewFieldError
        return
    decode = None
    with suppress(ValueError):
        decode = row_decoder(row_type(dict.fromkeys(names, Any)))
    yield _rows(list(names), len(names), delimiter)
    for block in blocks:
        for piece in pieces(block, _CELLS_AT_ONCE // len(names)):
            yield _rows(_values(piece, names, decode), len(names), delimiter)


def _values(block: bytes, names: dict[str, None], decode: Decode | None) -> list[Any]:
    """That of each cell, row after row."""
    if (rows := fitting_rows(decode, block)) is not None:
        return list(chain.from_iterable(map(astuple, rows)))
    records = records_of(block)
    if not all(record.keys() <= names.keys() for record in records):
        raise _NewFieldError
    return list(chain.from_iterable(map(record.get, names) for record in records))


def _rows(values: list[Any], width: int, delimiter: str) -> memoryview:
    """Null is empty, and text is quoted. All else is its JSON, which is quoted if it is a list or an object."""
    cells = lines_in(replaced(encode_lines(values), b'"', b'""'))
    codes = cells.codes
    first = codes[cells.starts]
    is_text, is_null = first == ord('"'), first == ord("n")
    starts = cells.starts + 2 * is_text
    ends = np.where(is_null, starts, cells.ends - 1 - 2 * is_text)
    initials = codes[starts]

    # Text is as in its JSON, unless that has escapes.
    escaped = np.flatnonzero(np.bincount(np.searchsorted(cells.ends, np.flatnonzero(codes == ord("\\")), "right")))
    escaped = escaped[is_text[escaped]]
    texts = [values[cell].encode(errors="backslashreplace").replace(b'"', b'""') for cell in escaped.tolist()]
    ends[escaped], initials[escaped] = starts[escaped], [text[0] for text in texts]

    # A row of one empty cell would be a blank line.
    is_quoted = is_text | (first == ord("[")) | (first == ord("{")) | (is_null & (width == 1))
    styles = np.where(is_text & _STARTS_A_FORMULA[initials], _GUARDED, is_quoted)
    joints, choices = _joints(styles, width, delimiter)
    with_texts = [joints[choice] + text for choice, text in zip(choices[escaped].tolist(), texts, strict=True)]
    choices[escaped] = len(joints) + np.arange(len(texts))
    return spliced(cells.data, starts, ends, joints + with_texts, choices)


def _joints(styles: Positions, width: int, delimiter: str) -> tuple[list[bytes], Positions]:
    """What can stand between the contents of two cells, and which of that goes before each cell and after the last."""
    parts = (_CLOSINGS, (delimiter, "\r\n", ""), _OPENINGS)
    separators = np.zeros(len(styles) + 1, np.intp)
    separators[::width], separators[0] = 1, 2
    choices = np.ravel_multi_index((np.append(_BARE, styles), separators, np.append(styles, _BARE)), (3, 3, 3))
    return ["".join(joint).encode() for joint in product(*parts)], choices
