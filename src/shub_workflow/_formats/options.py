import csv
from typing import Literal, NamedTuple


class ReadOptions(NamedTuple):
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int = 0
    """From 1, or 0 to find it."""
    id_keys: tuple[str, ...] = ()
    """Names that a table's header is likely to have."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL
    scratch: str | None = None
    """Where records past the size limit are kept. Without it they are only reported."""
