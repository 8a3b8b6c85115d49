"""What a user can say about how files are to be read and written."""

import csv
from typing import Literal, NamedTuple

from issuary._formats.kinds import format_of
from issuary.errors import ConfigurationError


class ReadOptions(NamedTuple):
    """The settings of a stage that bear on reading. They hold for all its files."""

    encoding: str | None = None
    delimiter: str | None = None
    header_row: int = 0
    """The number of the header's row, from 1. With 0, the reader finds it."""
    id_keys: tuple[str, ...] = ()
    """Names that a table's header is likely to have."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL
    scratch: str | None = None
    """Where records past the size limit are kept. Without it they are only reported."""
    format: str | None = None
    """The syntax, as `input_format_named` gives it. It overrides what a file's name says."""
    sheet: str | None = None
    """The one sheet of a workbook that is read."""
    needs_line_break: bool = False
    """Whether a table's last row counts as cut short if it has no line break."""


class CsvStyle(NamedTuple):
    """How CSV and TSV are written."""

    guards_formulas: bool = True
    delimiter: str = ","
    """The delimiter of CSV. TSV always has tabs."""
    has_bom: bool = False
    has_decimal_comma: bool = False
    id_columns: tuple[str, ...] = ()
    """The columns in which whole numbers get no point. A cell is read as text, and 7.0 is another id than 7."""


OF_OWN_FILES = ReadOptions(header_row=1)
"""The options for reading batch files, in which nothing needs to be guessed."""


def input_format_named(name: object) -> str | None:
    """Check a user's `input_format`. It may be any extension that is read, such as `CSV`, `.jsonl` or `tsv.gz`."""
    if name is None:
        return None
    extension = str(name).lstrip(".")
    if not (found := format_of(f".{extension}")) or found.extension != extension:
        raise ConfigurationError(f"{name!r} is no input format. Give jl, json, csv, tsv, parquet, xlsx or xml.")
    return found.syntax
