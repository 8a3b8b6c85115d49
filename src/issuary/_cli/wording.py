"""Pieces of text that several commands print."""

import sys
from collections.abc import Container, Iterator

from issuary._cloud.local_home import LocalHome


def aligned(rows: list[list[str]], numbers: Container[int] = ()) -> Iterator[str]:
    """The lines of a table. The columns at the positions `numbers` stand to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = ((cell.rjust if n in numbers else cell.ljust)(widths[n]) for n, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def page_address(host: str | None, port: int, home: LocalHome) -> str:
    """Say where the page is. The key is shown only on a terminal, since any other output may be a log."""
    host = host or "127.0.0.1"
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    if sys.stdout.isatty():
        return f"The page is at {url}#key={home.key_file.read_text()}"
    return f"The page is at {url} and its key is in {home.key_file}"
