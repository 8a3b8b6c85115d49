"""A monitor's table as text."""

from collections.abc import Sequence
from typing import Any

from issuary._formats.formulas import guarded

# PrettyTable refuses a tab between cells, so a character for private use stands in for it.
_TAB_MARK = "\ue000"

FORMATS: dict[str, dict[str, Any]] = {
    "pretty": {"border": False},
    "pretty_with_borders": {},
    "pretty_with_tabs": {"border": False, "preserve_internal_border": True, "vertical_char": _TAB_MARK},
    "csv": {},
}
"""The options of PrettyTable for each format."""


def render(rows: Sequence[Sequence[str]], report_format: str) -> str:
    """Lay out the rows in one of `FORMATS`. The first row is the header."""
    from prettytable import PrettyTable

    if report_format == "csv":
        rows = [[guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    table = PrettyTable(list(rows[0]), **FORMATS[report_format])
    table.add_rows([list(row) for row in rows[1:]])
    return table.get_csv_string() if report_format == "csv" else table.get_string().replace(_TAB_MARK, "\t")
