"""How lines that pass through gain their `id` and `input_source`, without being decoded."""

from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from shub_workflow._formats.records import all_with_fields, encode_line, encode_lines
from shub_workflow._formats.spans import Mask, Positions, Spans, lines_in

NAMES = ("id", "input_source")

_QUOTES_IN_STAMPS = 8


class Stamps(NamedTuple):
    fields: list[dict[str, str]]
    """What a line gains besides its `id`, for each file of the block."""
    file_numbers: Positions
    to_replace: Mask | None
    """The lines that have one of these keys, or `id`, already. The others have them appended."""

    def applied(self, lines: Spans, positions: Positions, ids: list[str]) -> list[Spans]:
        """Columns that join into the stamped lines at these positions."""
        lines, files = lines.take(positions), self.file_numbers[positions]
        if self.to_replace is None:
            return [lines._replace(ends=_closing_braces(lines)), self._endings(ids, files)]
        cuts, has_keys = _closing_braces(lines), self.to_replace[positions]
        if "source" not in self.fields[0]:
            earlier = _earlier_stamps(lines)
            cuts, has_keys = np.where(earlier < 0, cuts, earlier), has_keys & (earlier < 0)
        gains = zip(files[has_keys].tolist(), compress(ids, has_keys.tobytes()), strict=True)
        rewritten = all_with_fields(
            lines.take(has_keys).texts(), [{**self.fields[file], "id": item_id} for file, item_id in gains]
        )
        return [
            lines._replace(ends=np.where(has_keys, lines.starts, cuts)),
            self._endings(list(compress(ids, (~has_keys).tobytes())), files[~has_keys]).spread(~has_keys),
            lines_in(rewritten).spread(has_keys),
        ]

    def _endings(self, ids: list[str], files: Positions) -> Spans:
        bounds, parts = files.searchsorted(np.arange(len(self.fields) + 1)).tolist(), []
        for fields, (first, last) in zip(self.fields, pairwise(bounds), strict=True):
            if first < last:
                opening = b',%b,"id":' % encode_line(fields)[1:-2]
                parts += [opening, encode_lines(ids[first:last])[:-1].replace(b"\n", b"}\n" + opening), b"}\n"]
        return lines_in(b"".join(parts))


def _closing_braces(lines: Spans) -> Positions:
    braces = lines.ends - len(b"}\n")
    for padded in (lines.codes[braces] != ord("}")).nonzero()[0].tolist():
        braces[padded] = lines.data.rindex(b"}", 0, lines.ends[padded])
    return braces


def _earlier_stamps(lines: Spans) -> Positions:
    """Where the stamps of an earlier stage start, if a line ends in just those; otherwise -1.

    The lines are sound JSON, in which quotes in these places can be nothing but the last two fields. A line that
    came with one of those keys twice keeps its earlier one, which readers pass over.
    """
    quotes = (lines.codes == ord('"')).nonzero()[0]
    first = quotes.searchsorted(lines.ends) - _QUOTES_IN_STAMPS
    starts = quotes.take(first, mode="clip") - 1
    are_stamps = (
        (first >= 0)
        & (starts > lines.starts)
        & lines.has_at(starts, b',"input_source":"')
        & lines.has_at(quotes.take(first + 3, mode="clip"), b'","id":"')
        & lines.has_at(lines.ends - 3, b'"}\n')
    )
    return np.where(are_stamps, starts, -1)
