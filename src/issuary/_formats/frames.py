"""A DataFrame, or anything else with Arrow's stream interface, as JSON lines."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from issuary._formats.arrow_json import WRITTEN, blocks_of_rows, decoded_bytes
from issuary._formats.arrow_text import texts_of_lines
from issuary._formats.items import lines_of_values
from issuary._formats.libraries import is_instance
from issuary._futures import ahead
from issuary.errors import ConfigurationError, InputError

_SLICE_BYTES = 4 << 20
_FIRST_ROWS, _MOST_ROWS = 16, 16_384
_MOST_THREADS = 4
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
_PANDAS_REMEDY = "Give that column one plain type, as with .astype(str), or give the DataFrame's .to_dict('records')."


def blocks_of_frame(frame: Any, id_columns: Collection[str]) -> Iterator[memoryview]:
    """A line for each row. The frame is read on the calling thread, and an error of its stream is passed on as it is.

    Arrow lets other threads run, so a few of them turn slices of the frame into JSON meanwhile.
    """
    threads = min(_MOST_THREADS, pa.cpu_count())
    with ThreadPoolExecutor(threads, "issuary-frame") as pool:
        started = (pool.submit(_blocks_of_slice, rows) for rows in _slices(_reader_of(frame), id_columns))
        for blocks in ahead(started, threads):
            yield from blocks.result()


def _reader_of(frame: Any) -> Any:
    """A `pyarrow.RecordBatchReader` of the frame."""
    if isinstance(frame, pa.RecordBatchReader):
        return frame  # Through the interface, its errors would lose their types.
    if is_instance(frame, "pandas", "DataFrame"):
        return _table_of_pandas(frame).to_reader()
    if is_instance(frame, "polars", "DataFrame"):
        for name, kind in frame.schema.items():
            # Polars would give the addresses of objects, and spells these numbers in a way that Arrow does not know.
            if str(kind) in ("Object", "Int128", "UInt128"):
                raise _unfit_column(name, kind)
    try:
        return pa.RecordBatchReader.from_stream(frame)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ConfigurationError(
            f"The input is a {type(frame).__name__} that Arrow cannot read as a table ({error}). "
            "Give a whole DataFrame or table, such as the .to_frame() of a Series."
        ) from None


def _table_of_pandas(frame: Any) -> Any:
    """A pandas DataFrame as a table. Its own stream would leave out a named index of consecutive numbers."""
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The DataFrame has several columns named {name!r}. Rename or drop all but one.")
    if _index_repeats_columns(frame):
        frame = frame.reset_index(drop=True)
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    for name, values in [*frame.items(), *zip(frame.index.names, levels, strict=True)]:
        _check_is_not_rounded(name, values)
    columns = enumerate(frame.items())
    written = {place: _written(name, column) for place, (name, column) in columns if _holds_objects(column)}
    others = [place for place in range(frame.shape[1]) if place not in written]
    try:
        table = pa.Table.from_pandas(frame.iloc[:, others].rename(columns=str), preserve_index=True)
    except _CONVERSION_ERRORS as error:
        cause = "; ".join(map(str, error.args))
        raise InputError(f"The DataFrame makes no Arrow table ({cause}). {_PANDAS_REMEDY}") from None
    for place, column in written.items():
        table = table.add_column(place, str(frame.columns[place]), column)
    return table


def _check_is_not_rounded(name: object, column: Any) -> None:
    """Refuse 64-bit integers that pandas has made floats. Their last digits are lost, so ids could merge."""
    if column.dtype != np.float64:
        return
    numbers = column.dropna().to_numpy()
    if 2**53 <= (largest := abs(numbers).max(initial=0)) <= 2**64 and (numbers == numbers.round()).all():
        raise InputError(
            f"The DataFrame's column {name!r} has whole numbers as floats, and those as large as {largest:.0f} have "
            "lost their last digits. pandas does that to a column with a missing value. Read the column as text, as "
            f"with dtype={{{name!r}: 'string'}}, or give the file or the records themselves. "
            "If they really are floats, give the column the dtype 'Float64'."
        )


def _holds_objects(column: Any) -> bool:
    """Whether a pandas column has Python objects other than text."""
    return bool(column.dtype == object and sys.modules["pandas"].api.types.infer_dtype(column) != "string")


def _written(name: object, column: Any) -> Any:
    """A pandas column of objects as JSON. Arrow would force its values into one type, such as True to 1.0."""
    try:
        return pa.ExtensionArray.from_storage(WRITTEN, texts_of_lines(lines_of_values(column.tolist())))
    except ValueError as error:
        raise InputError(f"The DataFrame's column {name!r} has a bad value ({error}). {_PANDAS_REMEDY}") from None


def _index_repeats_columns(frame: Any) -> bool:
    """Whether the index of a pandas DataFrame is a copy of some columns, as after `set_index(..., drop=False)`."""
    index = frame.index
    return all(
        name in list(frame.columns) and index.get_level_values(level).array.equals(frame[name].array)
        for level, name in enumerate(index.names)
    )


def _slices(reader: Iterable[Any], id_columns: Collection[str]) -> Iterator[Any]:
    """The rows of a stream in batches of a few megabytes, with the types that Parquet would give back."""
    rows = _FIRST_ROWS
    for batch in (_prepared(batch, id_columns) for batch in reader):
        schema = pa.schema(map(_stored_field, batch.schema))
        start = 0
        while start < len(batch):
            part = batch.slice(start, rows)
            if schema != batch.schema:
                # Without the copy, the cast of a slice would convert all the lists of the whole batch.
                part = pa.concat_batches([part]).cast(schema)
            yield part
            start += len(part)
            rows = min(_MOST_ROWS, 1 + _SLICE_BYTES * len(part) // (1 + decoded_bytes(part)))


def _prepared(batch: Any, id_columns: Collection[str]) -> Any:
    """A batch without pandas' row numbers, and with its categories converted, once for all its slices."""
    names, columns = [], []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if _UNNAMED_INDEX.fullmatch(name) and pa.types.is_integer(column.type):
            continue
        if "pandas.period" in str(column.type):  # Arrow has only their serial numbers.
            raise _unfit_column(name, "period")
        if column.type == pa.month_day_nano_interval() or column.type == pa.duration("ns"):
            column = _durations(name, column)
        if pa.types.is_dictionary(column.type):
            categories = column.dictionary.cast(_stored_type(column.type.value_type))
            if categories.type in (pa.string(), pa.large_string()):
                column = pa.DictionaryArray.from_arrays(column.indices, categories, safe=False)
            else:
                column = categories.take(column.indices)
        if name in id_columns and pa.types.is_timestamp(column.type) and column.type.tz:
            # Ids are known by their spelling, and the column's zone may be only that of a database's session.
            column = column.cast(pa.timestamp(column.type.unit, "UTC"))
        names.append(name)
        columns.append(column)
    if len(batch) and not columns:
        raise InputError("The input has rows but no columns, so it holds no records. Select at least one column.")
    return pa.record_batch(columns, names)


def _durations(name: str, column: Any) -> Any:
    """DuckDB's intervals, or pandas' durations in nanoseconds, as Python's own durations."""
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("us"), safe=False)
    intervals = column.to_pylist()
    if any(one and one.months for one in intervals):
        raise _unfit_column(name, "interval with months")
    durations = [one and timedelta(one.days, microseconds=one.nanoseconds // 1000) for one in intervals]
    return pa.array(durations, pa.duration("us"))


def _stored_field(field: Any) -> Any:
    return field.with_type(_stored_type(field.type))


def _stored_type(kind: Any) -> Any:
    """The type without views, which Polars uses for all text, and whose size Arrow cannot tell."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct(map(_stored_field, kind))
    if pa.types.is_list(kind):
        return pa.list_(_stored_field(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(_stored_field(kind.value_field))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _stored_type(kind.value_type), kind.ordered)
    return kind


def _blocks_of_slice(rows: Any) -> list[memoryview]:
    try:
        return list(blocks_of_rows(rows, by_value=True))
    except InputError as error:
        raise InputError(f"The input cannot be read: {error}.") from None


def _unfit_column(name: str, kind: object) -> InputError:
    return InputError(f"The input's column {name!r} is of type {kind}, which has no JSON form. Convert it to text.")
