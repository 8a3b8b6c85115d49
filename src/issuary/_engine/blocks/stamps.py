"""How lines that pass through gain their `id` and `input_source`, without being decoded."""

from contextlib import suppress
from functools import partial
from itertools import compress, pairwise
from typing import Any

import msgspec
import numpy as np

from issuary._engine.blocks.ids import id_text
from issuary._formats.records import Record, all_edited, decode_exactly, encode_line, encode_lines
from issuary._formats.spans import Mask, Positions, Spans, ending_at, interleave, lines_in
from issuary.errors import RecordError

NAMES = ("id", "input_source")

ORIGINAL_ID = "original_id"

_STAMPS_OPENING = b',"input_source":"'
_QUOTES_IN_STAMPS = 8
_LONG_LINE_BYTES = 500
"""With lines of this size, it pays to look only at the end of each."""


def keep_own_id(record: Record, own_id: Any, had_input_source: bool) -> None:
    """Save the `id` that a stamp has just replaced, unless it says the same or was an earlier stage's stamp."""
    value = own_id
    if isinstance(own_id, msgspec.Raw):
        if had_input_source and bytes(own_id).startswith(b'"'):
            return
        value = decode_exactly(b'{"":%b}' % own_id)[""]
    if value is None or value == "" or (had_input_source and isinstance(value, str)):
        return
    with suppress(RecordError):
        if id_text(value) == record["id"]:
            return
    name = ORIGINAL_ID
    while name in record:
        name = f"original_{name}"
    record[name] = own_id


def _stamped(fields: dict[str, str], item_id: str, record: Record) -> Record:
    stamped = {**record, **fields, "id": item_id}
    keep_own_id(stamped, record.get("id"), "input_source" in record)
    return stamped


def stamped(
    lines: Spans, ids: list[str], fields: list[dict[str, str]], parts: Positions, to_replace: Mask | None
) -> list[Spans]:
    """Columns that join into the stamped lines.

    Each line gains its id, and the `fields` of its part. Those `to_replace` have one of these keys already, and the
    others have them appended.
    """
    cuts = closing_braces(lines)
    if to_replace is not None and "source" not in fields[0]:
        earlier = earlier_stamps(lines)
        cuts, to_replace = np.where(earlier < 0, cuts, earlier), to_replace & (earlier < 0)
    if to_replace is None or not to_replace.any():
        return [lines._replace(ends=cuts), _endings(ids, fields, parts)]
    gains = zip(parts[to_replace].tolist(), compress(ids, to_replace.tobytes()), strict=True)
    edits = (partial(_stamped, fields[part], item_id) for part, item_id in gains)
    return [
        lines._replace(ends=np.where(to_replace, lines.starts, cuts)),
        _endings(list(compress(ids, (~to_replace).tobytes())), fields, parts[~to_replace]).spread(~to_replace),
        lines_in(all_edited(lines.take(to_replace).texts(), edits)).spread(to_replace),
    ]


def _endings(ids: list[str], fields: list[dict[str, str]], parts: Positions) -> Spans:
    bounds, texts = parts.searchsorted(np.arange(len(fields) + 1)).tolist(), []
    for gained, (first, last) in zip(fields, pairwise(bounds), strict=True):
        if first < last:
            opening = b',%b,"id":' % encode_line(gained)[1:-2]
            texts += [opening, encode_lines(ids[first:last])[:-1].replace(b"\n", b"}\n" + opening), b"}\n"]
    return lines_in(b"".join(texts))


def closing_braces(lines: Spans) -> Positions:
    braces = lines.ends - len(b"}\n")
    for padded in (lines.codes[braces] != ord("}")).nonzero()[0].tolist():
        braces[padded] = lines.data.rindex(b"}", 0, lines.ends[padded])
    return braces


def earlier_stamps(lines: Spans) -> Positions:
    """Where the stamps of an earlier stage start, if a line ends in just those; otherwise -1.

    The lines are sound JSON, in which quotes in these places can be nothing but the last two fields. A line that
    came with one of those keys twice keeps its earlier one, which readers pass over.
    """
    if len(lines.data) > _LONG_LINE_BYTES * len(lines.ends):
        bounds = zip(lines.starts.tolist(), lines.ends.tolist(), strict=True)
        found = np.array([lines.data.rfind(_STAMPS_OPENING, start, end) for start, end in bounds])
        joined, offsets = interleave([lines._replace(starts=np.where(found < 0, lines.ends, found - 1))])
        tails = ending_at(bytes(joined), offsets[1:])
        return np.where(_stamps_by_quotes(tails) == tails.starts + 1, found, -1)
    return _stamps_by_quotes(lines)


def _stamps_by_quotes(lines: Spans) -> Positions:
    if not len(quotes := (lines.codes == ord('"')).nonzero()[0]):
        return np.full(len(lines.ends), -1)
    first = quotes.searchsorted(lines.ends) - _QUOTES_IN_STAMPS
    starts = quotes.take(first, mode="clip") - 1
    are_stamps = (
        (first >= 0)
        & (starts > lines.starts)
        & lines.has_at(starts, _STAMPS_OPENING)
        & lines.has_at(quotes.take(first + 3, mode="clip"), b'","id":"')
        & lines.has_at(lines.ends - 3, b'"}\n')
    )
    return np.where(are_stamps, starts, -1)
