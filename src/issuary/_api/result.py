"""What a function that writes returns."""

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from issuary._api.summary import counts_of, summary_of
from issuary._api.wording import with_keywords
from issuary._wording import printable
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from issuary._api.reading_back import Reject
    from issuary._stages.outcome import Outcome
    from issuary._state.rounds import RoundReport

_WARNINGS_SHOWN = 10


class Result:
    """What one call did. The counts are those of this call alone."""

    def __init__(self, outcome: "Outcome", warnings: list[str]) -> None:
        from issuary._state.rounds import for_others

        balance, stats = outcome.balance, outcome.stats
        is_any_kept = balance.rejected and not outcome.is_dry_run
        self.ok: bool = not (outcome.has_faults or outcome.stop_signal)
        """Whether nothing needs a person: no record was rejected, no input was unusable, and no round is in doubt."""
        self.read: int = balance.read
        self.written: int = balance.written
        self.duplicates: int = balance.duplicates
        self.filtered: int = balance.filtered
        """Records that were left out for another reason, such as being unchanged."""
        self.rejected: int = balance.rejected
        self.new: int = stats["changes/new"]
        self.changed: int = stats["changes/changed"]
        self.unchanged: int = stats["changes/unchanged"]
        self.gone: int = stats["changes/gone"]
        self.withheld: int = stats["changes/withheld"]
        """Known ids that the crawl lacks, and that have not gone yet."""
        self.held: int = outcome.gathered
        """Records that wait for their round to end, or to be released."""
        self.rounds: list[RoundReport] = list(map(for_others, outcome.rounds))
        """The report of each source's round that this call has ended."""
        self.in_doubt: list[RoundReport] = list(map(for_others, outcome.in_doubt))
        """The rounds that need a person, which may be earlier ones. Their `failures` say why."""
        self.files: list[str] = outcome.files
        """The files of records that this call has written."""
        self.rejects_place: str | None = outcome.rejects_place if is_any_kept else None
        """The file or folder in which the rejected records are kept, each with its reason."""
        self.warnings: list[str] = list(map(with_keywords, warnings))
        """What the command would have printed to standard error, such as the reasons for rejects."""
        self._outcome = outcome
        weakref.finalize(self, outcome.temporary.close)

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield the records that this call has written.

        They are read back from its files, which must still be there. If those are only CSV or TSV, values are text.
        """
        from issuary._api.reading_back import records_in

        for block in self._blocks():
            yield from records_in(block)

    def to_arrow(self) -> Any:
        """Return those records as a `pyarrow.Table`, for `polars.from_arrow` or `.to_pandas()`.

        `_previous` is a column of JSON text.
        """
        from issuary._formats.arrow_table import table_of

        return table_of(self._blocks, self._outcome.column_types)

    def rejects(self) -> list["Reject"]:
        """Return the records that this call has rejected, each with its reason."""
        from issuary._api.reading_back import rejects_of

        return rejects_of(self._outcome)

    def _blocks(self) -> Iterator[bytes | memoryview]:
        from issuary._api.reading_back import written_blocks

        if self._outcome.kind_of_output == "stream" and not self._outcome.is_dry_run:
            raise ConfigurationError(f"The records went to {self._outcome.output}. To get them here, leave `to` out.")
        return written_blocks(self._outcome)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in counts_of(self._outcome).items())
        return f"Result(ok={self.ok}, {counts})"

    def __str__(self) -> str:
        more = len(self.warnings) - _WARNINGS_SHOWN
        warnings = self.warnings[:_WARNINGS_SHOWN] + ([f"And {more:,} more, in `warnings`."] if more > 0 else [])
        return printable("\n".join([*map(with_keywords, summary_of(self._outcome)), *warnings]))

    def _repr_html_(self) -> str:
        import html

        verdict = "ok" if self.ok else "needs a person"
        return f"<div><strong>Result: {verdict}</strong><pre>{html.escape(str(self))}</pre></div>"
