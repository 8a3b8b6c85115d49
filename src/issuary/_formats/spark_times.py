"""Parquet's 96-bit times, as Spark, Hive and Impala write them, with all their digits.

Arrow gives them as microseconds, which drops digits, or as nanoseconds, which wrap around outside the years 1677 to
2262. The first gives the time, and the difference between the two gives the last three digits.
"""

from typing import Any

import numpy as np
import pyarrow as pa


def with_nanoseconds(coarse: Any, fine: Any) -> Any:
    """Merge the two readings of one column. Where it has nanoseconds, its times become ISO text, at any depth."""
    kind = coarse.type
    if kind == fine.type:
        return coarse
    if pa.types.is_timestamp(kind):
        micro, nano = (column.cast(pa.int64()).fill_null(0).to_numpy() for column in (coarse, fine))
        rest = nano - micro * 1000
        return pa.array(map(_as_text, coarse.to_pylist(), rest.tolist()), pa.string()) if rest.any() else coarse
    if pa.types.is_struct(kind):
        fields = list(map(with_nanoseconds, coarse.flatten(), fine.flatten()))
        return pa.StructArray.from_arrays(fields, kind.names, mask=coarse.is_null())
    if pa.types.is_map(kind):
        entries = (column.cast(pa.list_(column.type.field(0))) for column in (coarse, fine))
        lists = with_nanoseconds(*entries)
        return pa.MapArray.from_arrays(lists.offsets, *lists.values.flatten(), mask=coarse.is_null())
    offsets = np.append(0, coarse.value_lengths().fill_null(0).to_numpy().cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, with_nanoseconds(coarse.flatten(), fine.flatten()), mask=coarse.is_null())


def _as_text(time: Any, nanoseconds: int) -> str | None:
    if time is None:
        return None
    return f"{time.isoformat(timespec='microseconds')}{nanoseconds:03}" if nanoseconds else str(time.isoformat())
