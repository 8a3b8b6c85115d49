"""The keywords of the functions, for type checkers and editors.

`tests/keyword_types.py` writes this file from the declarations in `_settings/`. Change those, and run it.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, Protocol, Required, TypedDict


class ArrowStream(Protocol):
    """A DataFrame of pandas or Polars, a relation of DuckDB, or a table of pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Inputs = str | PathLike[str] | Iterable[Any] | ArrowStream


class _OutputKeywords(TypedDict, total=False):
    """The keywords that every function has."""

    to: str | PathLike[str] | None
    """Where the batch files go."""
    require: str | Sequence[str] | None
    """Reject records that lack it; may be several."""
    workers: int | None
    """The number of processes (default: one for each core, up to 8)."""
    state_folder: str | PathLike[str] | None
    """Where ids and progress are kept (default: FOLDER.state, beside --to)."""
    format: str | Sequence[str] | None
    """Jl.gz (default), jl, jl.zst, json, csv, tsv, parquet or xlsx; may be several."""
    field: Sequence[str] | Mapping[str, str] | None
    """Write only this field, or as FIELD=NAME under another name; may be several."""
    drop: str | Sequence[str] | None
    """Leave this field out; may be several."""
    type: Mapping[str, str | type] | None
    """Convert a field, or else reject its record: text, int, float, bool, date, timestamp, decimal, json, or as in
    decimal(12,2); may be several."""
    flatten: bool | None
    """Turn nested objects into fields with dotted names, such as seller.name."""
    out_delimiter: str | None
    """The character between CSV cells: , (the default) ; | or tab."""
    decimal_comma: bool | None
    """Write 19,99 in CSV and TSV; the delimiter of CSV is then ; by default."""
    bom: bool | None
    """Start CSV and TSV with a byte order mark, by which Excel knows UTF-8."""
    no_formula_guard: bool | None
    """Put no ' before CSV cells that start with = + - @."""
    name: str | None
    """The path of a batch, such as '{source}/{date}_{slot}'."""
    batch_size: int | None
    """Records in a file (default: 10000)."""
    batch_bytes: int | None
    """Most bytes in a file, as plain JSON lines."""
    mix_sources: bool | None
    """Let all values of source share batches."""
    copy_to: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    """Publish every batch in this folder too; may be several."""
    manifest: bool | None
    """End with a manifest of the files, for `issuary verify`."""
    dry_run: bool | int | None
    """Show what all, or the first N, records would become, and change nothing."""


class SnapshotKeywords(_OutputKeywords, total=False):
    """The keywords of `snapshot`."""

    slots: int | None
    """Spread the records over N slots, by id."""


class _InputKeywords(_OutputKeywords, total=False):
    """The keywords of the functions that read inputs."""

    explode: str | None
    """Read the list in this field of each record (JMESPath)."""
    input_format: str | None
    """Jl, json, csv, tsv, parquet, xlsx or xml, whatever the name."""
    encoding: str | None
    """The text encoding of the inputs (default: UTF-8)."""
    delimiter: str | None
    """The character between CSV cells (default: as the file shows)."""
    header_row: int | None
    """Which row names the columns."""
    sheet: str | None
    """The sheet of a workbook to read (default: all visible)."""
    no_quoting: bool | None
    """Quotes in tables are just text."""
    batch_age: float | None
    """Longest wait for a file to fill."""
    recursive: bool | None
    """Read subfolders too."""
    replay: bool | None
    """Read the inputs again, and keep the ids."""
    restart: bool | None
    """Finish what is committed, then forget the remembered ids and inputs."""
    retry_rejects: bool | None
    """First feed the rejected records through again."""


class ReadKeywords(_InputKeywords, total=False):
    """The keywords of `read`."""

    limit: int | None
    """Read only the first N records."""


class _IdKeywords(_InputKeywords, total=False):
    """The keywords of the functions that tell records apart."""

    id: Required[str | Sequence[str]]
    """The field or dotted path that tells records apart; repeat for several."""
    slots: int | None
    """Spread the records over N slots, by id."""
    clean_id: str | None
    """Compare canonical URLs, or text in any case or spacing."""
    tracking: str | Sequence[str] | None
    """One more URL parameter to overlook, such as 'ref_*'; may be several."""
    keep: str | None
    """Which record of an id in a round wins (default: the first, but for changes one that is unchanged)."""
    keep_max: str | None
    """The record with the highest number, or the latest time, wins."""
    file_per_round: bool | None
    """Write one file for each round and source, however large."""
    schema: str | Mapping[str, Any] | None
    """Reject records that fail this JSON Schema."""
    check: bool | None
    """Fail a round that looks broken; each option below implies it."""
    hold: bool | None
    """Hold incomplete rounds as well as garbled ones; with --no-hold, hold none."""
    min_records: int | None
    """The fewest records that a source's round may have."""
    min_volume: int | None
    """Fail a round with less than this share of the usual ids (default: 50)."""
    max_filling_drop: int | None
    """Fail a round if the share of records with a usual field falls this much (default: 30)."""
    max_rejected: int | None
    """Fail a round if more than this share is rejected (default: 10)."""
    alert: str | Sequence[str] | None
    """Tell this Apprise URL of a failure, as $ISSUARY_ALERT_URLS does."""
    stamp: bool | None
    """Add id and input_source and merge search_keywords, as an issuer does."""
    partial: bool | None
    """Leave the round open, as more of its crawl is to come."""
    accept: bool | None
    """Trust the rounds that look broken: publish them, and deliver their removals."""
    at: str | float | date | None
    """When the input was crawled, if its files' times do not tell."""


class DedupeKeywords(_IdKeywords, total=False):
    """The keywords of `dedupe`."""

    days: int | None
    """Forget ids after N days (default: never)."""


class ChangesKeywords(_IdKeywords, total=False):
    """The keywords of `changes`."""

    compare: str | Sequence[str] | None
    """Only this field counts as a change; may be several."""
    ignore: str | Sequence[str] | None
    """This field counts as no change; may be several."""
    tolerance: Mapping[str, str | float] | None
    """Overlook smaller moves, as in price=2% or price=0.05."""
    loose: str | Sequence[str] | None
    """Overlook case, spacing and the order of a list here; may be several."""
    gone_after: int | str | None
    """An id goes once N sound rounds in a row lack it (default: 1 to 3, by how often ids come back)."""
    against: Inputs | None
    """Compare with this earlier crawl, and keep no state; may be several."""
