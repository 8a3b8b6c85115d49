"""Text that a spreadsheet would run as a formula gets an apostrophe in front."""

GUARD = "'"
STARTS_A_FORMULA = tuple("=+-@\t\r")


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith(GUARD) and cell.startswith(STARTS_A_FORMULA, 1) else cell
