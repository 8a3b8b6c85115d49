"""Pieces of text that several commands print."""

import re
import sys

from shub_workflow._cloud.local_home import LocalHome

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Scraped text must not steer the terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str, width: int = 1) -> str:
    return f"{count:>{width},} {noun}{'' if count == 1 else 's'}"


def page_address(port: int, home: LocalHome) -> str:
    """With the key only on a terminal, since anything else may be a log."""
    if sys.stdout.isatty():
        return f"The page is at http://127.0.0.1:{port}/#key={home.key_file.read_text()}"
    return f"The page is at http://127.0.0.1:{port}/ and its key is in {home.key_file}"
