"""Text that a spreadsheet would run as a formula gets an apostrophe in front."""

import re

GUARD = "'"
STARTS_A_FORMULA = tuple("=+-@\t\r")

_PLAIN_NUMBER = re.compile(r"[+-][.,]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?")


def is_plain_number(text: str) -> bool:
    """A signed number, in any country's spelling, is no formula."""
    return bool(_PLAIN_NUMBER.fullmatch(text))


def guarded(cell: str) -> str:
    return GUARD + cell if cell.startswith(STARTS_A_FORMULA) and not is_plain_number(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith(GUARD) and cell.startswith(STARTS_A_FORMULA, 1) else cell
