"""The settings for reading files."""

from typing import Annotated, Any

from issuary._settings.kinds import (
    OFF,
    TEXT,
    Kind,
    Setting,
    whole,
)


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError from None
    return str(value)


def _delimiter(value: Any) -> str:
    delimiter: str = "\t" if value in ("tab", r"\t") else value
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError
    return delimiter


class ReadingSettings:
    """Reading"""

    input_format: Annotated[
        str | None,
        Setting(TEXT, "--input-format FORMAT", "jl, json, csv, tsv, parquet, xlsx or xml, whatever the name", "same"),
    ] = None
    input_encoding: Annotated[
        str | None,
        Setting(
            Kind(_encoding, "an encoding, such as cp1252 or utf-16"),
            "--encoding NAME",
            "the text encoding of the inputs (default: UTF-8)",
            "same",
        ),
    ] = None
    input_delimiter: Annotated[
        str | None,
        Setting(
            Kind(_delimiter, "one character, or tab"),
            "--delimiter CHARACTER",
            "the character between CSV cells (default: as the file shows)",
            "same",
        ),
    ] = None
    input_header_row: Annotated[
        int | None, Setting(whole(1000), "--header-row N", "which row names the columns", "same")
    ] = None
    input_sheet: Annotated[
        str | None, Setting(TEXT, "--sheet NAME", "the sheet of a workbook to read (default: all visible)", "same")
    ] = None
    input_quoting: Annotated[bool, Setting(OFF, "--no-quoting", "quotes in tables are just text", "same")] = True
