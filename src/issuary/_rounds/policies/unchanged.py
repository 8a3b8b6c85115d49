"""A record that is spelt like its known one is unchanged. That shows as it is read, so it need not be gathered."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from issuary._engine.blocks.block import Keys
from issuary._formats.spans import Mask, Positions
from issuary._rounds.columns.key_columns import DigestColumn
from issuary._rounds.columns.ranks import Ranks
from issuary._rounds.known.known import Known
from issuary._rounds.known.marks import LISTED, SAME
from issuary._rounds.known.runs import Rows

AFTER_SAME, AFTER_SAME_ELSEWHERE = b"\xff", b"\xfe"
"""The rank of a gathered record whose id has already come unchanged: in its own source, or in another."""


class Sorting(NamedTuple):
    """What becomes of each of a block's records."""

    is_unchanged: Mask
    is_repeat: Mask
    is_gathered: Mask
    ranks: Ranks | None
    """The ranks of the gathered records, if any needs one."""


def are_spelt_alike(known: Known, rows: Rows, digests: Rows, sources: list[str], numbers: Positions) -> Mask:
    """Whether each record is spelt like the known one of its row, and has its source."""
    is_same: Mask = (rows["digest"] == digests) & (rows["source"] == known.source_numbers(sources)[numbers])
    is_same &= digests != 0  # Records that were gathered before changes were tracked have no digest.
    return is_same


def find_unchanged(known: Known, keys: Keys, exempt_sources: Container[str]) -> Sorting:
    """Sort a block's records, and mark their ids as seen. All records of the `exempt_sources` are gathered.

    Once an id has a gathered record, its later ones are gathered too, so that the best of them can be chosen.
    """
    digests = keys.column(DigestColumn)
    assert digests is not None
    all_handles = known.handles_of(keys.fingerprints)
    found = (all_handles >= 0).nonzero()[0]
    handles, source_numbers = all_handles[found], keys.source_numbers[found]
    rows = known.rows_at(handles)
    is_same = are_spelt_alike(known, rows, digests[found], keys.sources, source_numbers)
    if any(is_exempt := [source in exempt_sources for source in keys.sources]):
        is_same &= ~np.array(is_exempt)[source_numbers]
    known.add_mark(handles[~is_same], LISTED)
    marks = known.marks.take(handles)
    is_same &= marks & LISTED == 0

    ordered = np.sort(handles[is_same & (marks & SAME == 0)] << 32 | found[is_same & (marks & SAME == 0)])
    firsts = ordered[np.diff(ordered >> 32, prepend=-1) != 0] & 0xFFFF_FFFF
    known.add_mark(all_handles[firsts], SAME)
    is_unchanged, is_gathered = np.zeros(len(all_handles), bool), np.ones(len(all_handles), bool)
    is_unchanged[firsts], is_gathered[found[is_same]] = True, False

    ranks = None
    if (comes_again := ~is_same & (marks & SAME != 0)).any():
        is_own = rows["source"][comes_again] == known.source_numbers(keys.sources)[source_numbers[comes_again]]
        ranks = np.zeros(len(all_handles), "S1")
        ranks[found[comes_again]] = np.where(is_own, AFTER_SAME, AFTER_SAME_ELSEWHERE)
        ranks = ranks[is_gathered]
    return Sorting(is_unchanged, ~is_gathered & ~is_unchanged, is_gathered, ranks)
