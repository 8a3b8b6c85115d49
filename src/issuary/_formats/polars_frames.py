"""When Polars' own `write_ndjson` can be used. It is twice as fast as our writer, but spells some values otherwise."""

from typing import Any

_PLAIN_TYPES = {"String", "Boolean", "Null", *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))}
_LEAST_WITH_A_PLUS = 1e16
"""From this size on, a float has a positive exponent, before which only Polars writes a plus."""


def is_written_alike(frame: Any) -> bool:
    """Whether `write_ndjson` of a Polars DataFrame gives the same bytes as `blocks_of_frame`."""
    has_own_names = all(name and not name.startswith("__index_level_") for name in frame.columns)
    return frame.width > 0 and has_own_names and all(map(_is_plain, frame.get_columns()))


def _is_plain(column: Any) -> bool:
    kind = column.dtype.base_type().__name__
    if kind == "Float64":
        return bool((column.fill_nan(None).abs() < _LEAST_WITH_A_PLUS).all())
    if kind == "Struct":
        return bool(column.struct.fields) and all(map(_is_plain, column.struct.unnest().get_columns()))
    if kind == "List":
        # Only floats need a look at the values, and taking those out of their lists takes time.
        values = column if "Float64" in str(column.dtype) else column.clear()
        return _is_plain(values.explode())
    return kind in _PLAIN_TYPES
