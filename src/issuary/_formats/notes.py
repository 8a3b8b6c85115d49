"""What a reader finds out about an input, besides its records."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


@dataclass
class ReadNotes:
    """The notes that a reader takes as it goes. They are complete once the last block has been taken."""

    header_rows: list[int] = field(default_factory=list)
    """The numbers of a table's rows that were skipped, as the headers of appended runs. Lines have the same numbers."""
    unclosed_run_ends: list[int] = field(default_factory=list)
    """For each run that was still open when a later run was appended, the offset in the JSON lines at which it ends."""
    is_unclosed: bool = False
    """Whether the input ends inside a JSON array, a JSON object or an XML feed."""
    is_blank: bool = False
    """Whether the input has nothing but white space."""
    _offset: int = 0

    def measured(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Yield a reader's lines, and keep track of the offset for `note_unclosed_run`."""
        for line in lines:
            self._offset += len(line)
            yield line

    def note_unclosed_run(self, last_line: bytes = b"") -> None:
        """Note a run that ends with the lines so far, and with `last_line`, which the reader is about to give."""
        self.unclosed_run_ends.append(self._offset + len(last_line))
