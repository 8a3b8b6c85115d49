"""A worker's share of tracking changes: comparing records by value, and marking those that are written."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from issuary._engine.blocks.block import InputPart, Origin, Text
from issuary._engine.blocks.stamps import closing_braces
from issuary._engine.config import Output
from issuary._formats.records import encode_line
from issuary._formats.shape import CHANGE, PREVIOUS, Shape
from issuary._formats.spans import Mask, Positions, Spans, ending_at, interleave, lines_in
from issuary._rounds.checks.shifts import Move, moves_between
from issuary._rounds.columns.comparison import Comparer, Digests, RawFields, undelivered_values
from issuary._rounds.config import Comparison, Gathering
from issuary._rounds.known.known import Known
from issuary._rounds.known.lines import as_crawled, as_delivered, has_undelivered_values, with_delivered_values
from issuary._rounds.known.packs import Frames, frames_of, lines_at
from issuary._rounds.known.runs import Rows
from issuary._rounds.parcels import ParcelKeys, parcel_lines
from issuary.errors import RecordError

_NAMES = CHANGE.encode(), PREVIOUS.encode()
_MOST_NARROWED = 200


class Suspects(NamedTuple):
    """The known records that some of a parcel's must be compared with."""

    are_known: Mask
    rows: Rows
    sources: Positions
    paths: dict[int, str]


class Findings(NamedTuple):
    """Which of the records are new or changed, and how the known records are to be from now on."""

    are_written: Mask
    are_stored: Mask
    """The written ones, and those that have another value in a field where that is no change."""
    frames: Frames
    """The compressed lines of the records that are stored."""
    changed_fields: Counter[tuple[int, str]]
    sole_fields: Counter[tuple[int, str]]
    """`changed_fields` and `sole_fields` both count by source and name."""


class Views(NamedTuple):
    """How some records compare, with each other and with their known ones."""

    value_digests: Digests
    are_as_known: Mask
    have_known_values: Mask
    """Which records have the values of their known ones, whatever their source."""


def suspects_among(known: Known, keys: ParcelKeys, handles: Positions) -> Suspects:
    rows = known.rows_at(handles[are_known := handles >= 0])
    return Suspects(are_known, rows, keys.rows["source"][are_known], known.paths_for(rows))


def as_text(data: bytes, findings: Findings | None = None) -> Text:
    return Text(InputPart(Origin(""), len(data), findings=findings), data)


def chosen_text(path: str, positions: Positions) -> Text:
    return as_text(bytes(interleave([parcel_lines(path)[0].take(positions)])[0]))


def changed_text(path: str, positions: Positions, suspects: Suspects, gathering: Gathering, output: Output) -> Text:
    whole, frames = parcel_lines(path)
    lines, known, comparer = whole.take(positions), suspects.are_known.nonzero()[0], _comparer(gathering)
    if has_marks := _has_marks(whole):
        lines = lines_in(Shape(dropped=(CHANGE, PREVIOUS)).with_kept_fields(bytes(interleave([lines])[0])))
    news, stored = _texts(lines.take(known)), lines_at(suspects.paths, suspects.rows)
    olds = _in_shape(list(map(as_delivered, stored)), gathering)
    differences = comparer.differences(olds, news)

    endings, are_written = [_ending("new", output)] * len(positions), ~suspects.are_known
    refreshed: dict[int, bytes] = {}
    places_of = cache(output.shape.places_of)
    for position, previous, old, new, old_line in zip(known.tolist(), differences, olds, news, stored, strict=True):
        are_written[position], endings[position] = bool(previous), b""
        if previous:
            shown = {place: value for name, value in previous.items() for place in places_of(name)[:1]}
            endings[position] = b',"%b":"changed","%b":%b}\n' % (*_NAMES, encode_line(shown)[:-1])
        elif (delivered := undelivered_values(old, new)) or has_undelivered_values(old_line):
            refreshed[position] = with_delivered_values(new, delivered)

    written, are_stored = lines.take(are_written), are_written.copy()
    are_stored[list(refreshed)] = True
    if refreshed:
        texts = zip(are_stored.nonzero()[0].tolist(), _texts(lines.take(are_stored)), strict=True)
        frames = frames_of(_as_spans([refreshed.get(position, text) for position, text in texts]))
    elif frames and not has_marks and 10 * len(written.ends) >= 9 * len(whole.ends):
        frames = frames.take(positions[are_written])
    else:
        frames = frames_of(written := lines_in(bytes(interleave([written])[0])))
    counts = _count_fields(comparer, suspects.sources.tolist(), differences, olds, news)
    return as_text(_marked(written, b"".join(endings)), Findings(are_written, are_stored, frames, *counts))


def _count_fields(
    comparer: Comparer, sources: list[int], differences: list[RawFields], olds: list[bytes], news: list[bytes]
) -> tuple[Counter[tuple[int, str]], Counter[tuple[int, str]]]:
    """How often each field changed, and how often it alone did."""
    changed = Counter((source, name) for source, own in zip(sources, differences, strict=True) for name in own)
    alone: dict[tuple[int, str], list[int]] = {}
    for position, (source, own) in enumerate(zip(sources, differences, strict=True)):
        if len(own) == 1:
            alone.setdefault((source, next(iter(own))), []).append(position)
    sole: Counter[tuple[int, str]] = Counter()
    for (source, name), positions in alone.items():
        if bytes(differences[positions[0]][name] or b"")[:1] not in (b"{", b"["):
            sole[source, name] += len(positions)
            continue
        # Looking into each nested value would be slow, so a few stand for all.
        sample = positions[:: len(positions) // _MOST_NARROWED + 1]
        for path, count in Counter(comparer.only_path(name, olds[n], news[n]) for n in sample).items():
            sole[source, path] += count * len(positions) // len(sample)
    return changed, sole


def views_of_repeats(path: str, positions: Positions, suspects: Suspects, gathering: Gathering) -> Views:
    lines, comparer = parcel_lines(path)[0].take(positions), _comparer(gathering)
    olds = _in_shape(list(map(as_delivered, lines_at(suspects.paths, suspects.rows))), gathering)
    differences = comparer.differences(olds, _texts(lines.take(suspects.are_known)))
    are_as_known, have_known_values = np.zeros((2, len(positions)), bool)
    are_as_known[suspects.are_known] = [not previous for previous in differences]
    have_known_values[suspects.are_known] = [previous.keys() <= {"source"} for previous in differences]
    return Views(comparer.value_digests(_texts(lines)), are_as_known, have_known_values)


def moves_in(path: str, positions: Positions, suspects: Suspects) -> list[list[Move]]:
    """How the values of each of these records have moved. All of them are known."""
    olds = map(as_crawled, lines_at(suspects.paths, suspects.rows))
    return [list(moves) for moves in map(moves_between, olds, _texts(parcel_lines(path)[0].take(positions)))]


def gone_text(paths: dict[int, str], rows: Rows, output: Output) -> Text:
    lines = list(map(as_crawled, lines_at(paths, rows)))
    if output.shape.types:
        lines = [_without_misfits(line, output.shape) for line in lines]
    return as_text(_marked(_as_spans(lines), _ending("gone", output) * len(rows)))


def _without_misfits(line: bytes, shape: Shape) -> bytes:
    """A record may be older than a declared type that it does not fit. Its removal must get through all the same."""
    for path, type_name in shape.types:
        try:
            Shape(types=((path, type_name),)).check(line)
        except RecordError:
            line = Shape(dropped=(path,), has_stamps=False).with_kept_fields(line + b"\n")[:-1]
    return line


def repacked(paths: dict[int, str], rows: Rows) -> Frames:
    return frames_of(_as_spans(lines_at(paths, rows)))


def _comparer(gathering: Gathering) -> Comparer:
    return Comparer(gathering.comparison or Comparison())


def _in_shape(known_lines: list[bytes], gathering: Gathering) -> list[bytes]:
    """Give known lines the present shape. They may have been stored with fields that are no longer to be seen."""
    shape = gathering.shape._replace(types=())
    if not shape.changes_records:
        return known_lines
    return shape.with_kept_fields(b"\n".join([*known_lines, b""])).split(b"\n")[:-1]


def _texts(lines: Spans) -> list[bytes]:
    return lines._replace(ends=lines.ends - 1).texts()


def _as_spans(lines: list[bytes]) -> Spans:
    return ending_at(b"\n".join([*lines, b""]), (np.fromiter(map(len, lines), np.intp, len(lines)) + 1).cumsum())


def _ending(change: str, output: Output) -> bytes:
    """A table has the same columns on its first day as on later ones."""
    return b"," + encode_line({CHANGE: change} | ({PREVIOUS: None} if output.tables else {}))[1:]


def _has_marks(lines: Spans) -> bool:
    """The input may itself be a delivery of changes."""
    openings = (lines.codes == ord("_")).nonzero()[0] - 1
    openings = openings[lines.codes[openings] == ord('"')]
    return any(lines.has_at(openings, b'"%b"' % name).any() for name in _NAMES)


def _marked(lines: Spans, endings: bytes) -> bytes:
    return bytes(interleave([lines._replace(ends=closing_braces(lines)), lines_in(endings)])[0])
