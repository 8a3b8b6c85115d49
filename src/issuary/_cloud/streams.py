"""Resuming the iterators of python-scrapinghub, such as `job.items.iter()`, after a broken connection.

The client's own loop asks for the full count again, and when it gives up it ends as though the job were complete.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from issuary._cloud.retries import Backoff


def resumed_lines(ask: Callable[[dict[str, Any]], Iterator[str]], params: dict[str, Any]) -> Iterator[str]:
    """Yield each line exactly once, or raise. `ask` sends one request with `params`, which must ask for `_key`."""
    backoff, given, last = Backoff(), 0, ""
    wanted = None if params.get("count") is None else int(params["count"])
    while True:
        try:
            for last in _whole_lines(ask(params)):
                given += 1
                backoff.failures = 0
                yield last
            return
        except Exception as error:
            if given == wanted:
                return
            backoff.wait_after(error)
        if last:
            params = params | {
                "start": None,
                "startafter": json.loads(last)["_key"],
                "count": wanted and wanted - given,
            }


def _whole_lines(lines: Iterator[str]) -> Iterator[str]:
    """Yield the lines, and raise if the last was cut short. Each is held back until another follows."""
    from requests.exceptions import ChunkedEncodingError

    held = ""
    for line in filter(None, lines):
        if held:
            yield held
        held = line
    if held:
        try:
            json.loads(held)
        except ValueError:
            raise ChunkedEncodingError("The reply ends in the middle of a line.") from None
        yield held
