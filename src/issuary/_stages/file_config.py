"""From a stage's settings to how its files are read and written."""

import csv
from typing import Any

from issuary._engine.blocks.ids import IdFields
from issuary._engine.config import Output, tables_among
from issuary._engine.source import Source
from issuary._formats import sheet_limits
from issuary._formats.kinds import GZIPPED_LINES, Format, format_of
from issuary._formats.options import CsvStyle, ReadOptions, input_format_named
from issuary._formats.shape import CHANGE, Shape
from issuary._formats.writing import output_format_named
from issuary._settings import value_of
from issuary._stages.settings import AnySettings
from issuary.errors import ConfigurationError


def output_of(settings: AnySettings, source: Source, id_fields: IdFields | None, has_own_writer: bool) -> Output:
    formats = output_formats(settings)
    shape, tables = shape_of(settings, source.has_stamps), tables_among(formats)
    _check_is_for_csv(settings, tables)
    id_columns = tuple(place for name in (id_fields.names if id_fields else ()) for place in shape.places_of(name))
    return Output(
        formats,
        # A script's own writer may yet mend a value, and the table's columns convert what it then hands on.
        shape._replace(types=()) if has_own_writer and tables else shape._replace(is_for_sheets="xlsx" in tables),
        value_of(settings, "write_manifest"),
        _column_types(settings, shape),
        csv_style(settings)._replace(id_columns=id_columns),
        has_own_writer=has_own_writer,
        tables=tables,
    )


def shape_of(settings: AnySettings, has_stamps: bool) -> Shape:
    fields: dict[str, str] = value_of(settings, "output_fields")
    passes_changes = not value_of(settings, "track_changes")  # A tracker finds changes of its own.
    shape = Shape(
        tuple(fields),
        tuple(name for name in value_of(settings, "drop_fields") if not (passes_changes and name == CHANGE)),
        has_stamps,
        titles=tuple((name, title) for name, title in fields.items() if name != title),
        flattens=value_of(settings, "flatten_objects"),
        required=value_of(settings, "required_fields"),
        passes_changes=passes_changes,
    )
    types = {as_it_came(path, shape): name for path, name in value_of(settings, "output_types").items()}
    return shape._replace(types=tuple((path, name) for path, name in types.items() if shape.places_of(path)))


def as_it_came(path: str, shape: Shape) -> str:
    """The input's path for a field whose type may be declared under its new name. If both fit, the new name wins."""
    for name, title in sorted(shape.titles, key=lambda pair: -len(pair[1])):
        if path == title or (path.startswith(f"{title}.") and path not in shape.chosen):
            return name + path[len(title) :]
    return path


def _column_types(settings: AnySettings, shape: Shape) -> dict[str, str]:
    """The declared types by column. A path outside the chosen fields is kept, as the script's writer may add it."""
    given = value_of(settings, "output_types")
    unplaced = {path: name for path, name in given.items() if not shape.places_of(as_it_came(path, shape))}
    return unplaced | {place: name for path, name in shape.types for place in shape.places_of(path)}


def csv_style(settings: AnySettings) -> CsvStyle:
    has_decimal_comma = value_of(settings, "decimal_comma")
    delimiter = value_of(settings, "output_delimiter") or (";" if has_decimal_comma else ",")
    if has_decimal_comma and delimiter == ",":
        raise ConfigurationError("--decimal-comma (decimal_comma) needs a delimiter that is no comma. Give ; instead.")
    return CsvStyle(value_of(settings, "guard_formulas"), delimiter, value_of(settings, "write_bom"), has_decimal_comma)


def _check_is_for_csv(settings: AnySettings, tables: tuple[str, ...]) -> None:
    if value_of(settings, "output_delimiter") and "csv" not in tables:
        raise ConfigurationError("--out-delimiter (output_delimiter) is for CSV. Write csv, or leave it out.")
    for option, name in ("--bom", "write_bom"), ("--decimal-comma", "decimal_comma"):
        if value_of(settings, name) and {"csv", "tsv"}.isdisjoint(tables):
            raise ConfigurationError(f"{option} ({name}) is for CSV and TSV. Write one of them, or leave it out.")


def output_formats(settings: AnySettings) -> tuple[Format, ...]:
    """The formats in which each batch is written. The first gives the batch's name its extension."""
    named = format_of(settings.output_name or "") or GZIPPED_LINES
    return tuple(dict.fromkeys(map(output_format_named, value_of(settings, "output_format") or [named.extension])))


def most_records_in_a_file(settings: AnySettings) -> int | None:
    return sheet_limits.MOST_RECORDS if "xlsx" in tables_among(output_formats(settings)) else None


def read_options(settings: AnySettings, id_fields: IdFields | None) -> ReadOptions:
    quoting: Any = csv.QUOTE_MINIMAL if value_of(settings, "input_quoting") else csv.QUOTE_NONE
    return ReadOptions(
        encoding=value_of(settings, "input_encoding"),
        delimiter=value_of(settings, "input_delimiter"),
        header_row=value_of(settings, "input_header_row") or 0,
        id_keys=tuple(id_fields.keys) if id_fields else (),
        quoting=quoting,
        format=input_format_named(value_of(settings, "input_format")),
        sheet=value_of(settings, "input_sheet"),
    )
