"""A parcel: the records that were gathered from one block, as a file.

It holds a line of JSON that describes it, then a row of keys for each record, then the lines: plain, or as a pack of
known records has them, so that it can become a part of one.
"""

import json
import os
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.block import Block
from issuary._engine.blocks.ids import Fingerprints
from issuary._formats.spans import Positions, Spans, ending_at, lines_in
from issuary._rounds.columns.key_columns import DigestColumn, RankColumn
from issuary._rounds.columns.ranks import Ranks
from issuary._rounds.known.packs import Frames, frames_of, unpacked


class ParcelKeys(NamedTuple):
    """The keys of a parcel's records. A row's `source` is a position in `sources`."""

    sources: list[str]
    rows: NDArray[Any]


def fingerprints_of(rows: NDArray[Any]) -> Fingerprints:
    return Fingerprints(np.ascontiguousarray(rows["high"]), np.ascontiguousarray(rows["low"]))


def _row_type(rank_bytes: int) -> np.dtype[Any]:
    return np.dtype([("high", "<u8"), ("digest", "<u8"), ("low", "<u4"), ("source", "<u4"), ("rank", f"S{rank_bytes}")])


def write_parcel(block: Block, positions: Positions, ranks: Ranks | None, path: str, is_packed: bool) -> None:
    """Write these records of a block. Any `ranks` take the place of the records' own."""
    keys = block.summary.keys.take(positions)
    digests, ranks = keys.column(DigestColumn), keys.column(RankColumn) if ranks is None else ranks
    rows = np.zeros(len(positions), _row_type(rank_bytes := 8 if ranks is None else ranks.itemsize))
    (rows["high"], rows["low"]), rows["source"] = keys.fingerprints, keys.source_numbers
    if digests is not None:
        rows["digest"] = digests
    if ranks is not None:
        rows["rank"] = ranks
    about = json.dumps(
        {"sources": keys.sources, "records": len(rows), "rank_bytes": rank_bytes, "is_packed": is_packed}
    )
    lines: Any = block.lines(positions)
    lines = frames_of(ending_at(lines, keys.sizes.cumsum())).content if is_packed else lines
    with disk_errors("write", path), open(path, "wb") as file:
        file.writelines([f"{about}\n".encode(), rows.tobytes(), lines])


def _keys_in(file: BinaryIO) -> tuple[ParcelKeys, bool]:
    about = json.loads(file.readline())
    row = _row_type(about["rank_bytes"])
    rows = np.frombuffer(file.read(about["records"] * row.itemsize), row)
    return ParcelKeys(about["sources"], rows), about["is_packed"]


def parcel_keys(path: str) -> ParcelKeys:
    with disk_errors("read", path), open(path, "rb") as file:
        return _keys_in(file)[0]


def parcel_lines(path: str) -> tuple[Spans, Frames | None]:
    with disk_errors("read", path), open(path, "rb") as file:
        is_packed = _keys_in(file)[1]
        content = file.read(os.fstat(file.fileno()).st_size)
    return unpacked(content) if is_packed else (lines_in(content), None)
