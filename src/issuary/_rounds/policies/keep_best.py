"""Which of the gathered records of an id wins: the first, the last, or that of the highest rank."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.ids import sorting_order
from issuary._formats.spans import Mask
from issuary._limits import limits
from issuary._rounds.known.runs import Rows
from issuary._state.state_files import StateFiles, append_to


class Rivalry(NamedTuple):
    """For each gathered record: whether it wins, and whether another may have its id."""

    wins: Mask
    has_rival: Mask


def rivalry_among(parcels: Iterable[Rows], total: int, keep: str, files: StateFiles) -> Rivalry:
    """Choose one record for each id. Of equal ranks the first wins."""
    wins, has_rival = np.ones(total, bool), np.zeros(total, bool)
    for pieces in by_fingerprint(_numbered(parcels, keep), total, files):
        high = np.concatenate([rows["high"] for rows in pieces])
        order = sorting_order(high)
        is_alike = np.diff(high[order]) == 0
        may_have_rival = np.zeros(len(high), bool)
        may_have_rival[order[1:][is_alike]] = may_have_rival[order[:-1][is_alike]] = True
        masks = np.split(may_have_rival, np.cumsum(list(map(len, pieces)))[:-1])
        rivals = [rows.compress(mask) for rows, mask in zip(pieces, masks, strict=True)]
        high, low, rank, number = (
            np.concatenate([rows[name] for rows in rivals]) for name in rivals[0].dtype.names or ()
        )
        preference = (-number, rank) if keep == "max" else (number if keep == "last" else -number,)
        order = np.lexsort((*preference, low, high))
        is_beaten = (np.diff(high[order]) == 0) & (np.diff(low[order]) == 0)
        wins[number[order[:-1][is_beaten]]] = False
        has_rival[number] = True
    return Rivalry(wins, has_rival)


def _numbered(parcels: Iterable[Rows], keep: str) -> Iterator[Rows]:
    first = 0
    for keys in parcels:
        rank = keys.dtype["rank"] if keep == "max" else "S1"
        rows = np.empty(len(keys), [("high", "u8"), ("low", "u4"), ("rank", rank), ("number", "i8")])
        rows["high"], rows["low"], rows["rank"] = keys["high"], keys["low"], keys["rank"]
        rows["number"] = np.arange(first, first := first + len(keys))
        yield rows


def by_fingerprint(parcels: Iterator[Rows], total: int, files: StateFiles) -> Iterator[list[Rows]]:
    """Yield the `total` rows in shares that fit the memory. All rows of an id come in the same share."""
    if (shares := total * 2 // limits.recent_ids + 1) == 1:
        yield from filter(None, [list(parcels)])
        return
    waiting, layouts = [files.new() for _ in range(shares)], [list[tuple[np.dtype[Any], int]]() for _ in range(shares)]
    for rows in parcels:
        numbers = (rows["low"] % shares).astype(np.uint16)
        pieces = np.split(rows.take(numbers.argsort(kind="stable")), np.bincount(numbers, minlength=shares).cumsum())
        for file, layout, piece in zip(waiting, layouts, pieces, strict=False):
            append_to(file, [piece.tobytes()])
            layout.append((piece.dtype, len(piece)))
    for file, layout in zip(waiting, layouts, strict=True):
        with disk_errors("read", file.path), open(file.path, "rb") as stream:
            pieces = [np.frombuffer(stream.read(row.itemsize * count), row) for row, count in layout]
        yield pieces
