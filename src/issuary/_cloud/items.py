"""A job's items as raw lines. The official client's reader repeats or drops items when a stream breaks."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from issuary._cloud.client import open_storage
from issuary._cloud.retries import Backoff, retrying, status_of
from issuary._formats.lines import block_bytes
from issuary._formats.records import decode_record
from issuary._formats.unreadable import MAX_RECORD_BYTES
from issuary.errors import InputError, NotReadyError, RecordError

if TYPE_CHECKING:
    from requests import Response
    from scrapinghub import ScrapinghubClient

_READ_BYTES = 1 << 20


def stream_items(
    client: "ScrapinghubClient", key: str, listed_count: int | None, first: int = 0
) -> Iterator[memoryview]:
    """Yield a job's items from index `first`, in blocks of whole lines, and raise unless all of them arrive.

    `listed_count` is the number of items that a listing gave. If it matches, no request for the count is needed.
    """
    received, backoff = first, Backoff()
    while True:
        before = received
        try:
            with open_storage(client, f"items/{key}", {"start": f"{key}/{received}"} if received else {}) as response:
                for block in _whole_lines(response):
                    received += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                    backoff.failures = 0
                    yield block
        except Exception as error:
            if status_of(error) == 404:
                raise NotReadyError("its items are not there") from None
            backoff.wait_after(error)
            continue
        if received == listed_count:
            return
        stored = _stored_count(client, key)
        if received == stored:
            return
        if received > stored or received == before:
            raise NotReadyError(f"it gave {received:,} items, but has {stored:,}")


def _stored_count(client: "ScrapinghubClient", key: str) -> int:
    stats = retrying(client.get_job(key).items.stats)
    return int(stats.get("totals", {}).get("input_values", 0))


def _whole_lines(response: "Response") -> Iterator[memoryview]:
    pending = bytearray()

    def take_lines() -> Iterator[memoryview]:
        nonlocal pending
        if end := pending.rfind(b"\n") + 1:
            lines, pending = pending, pending[end:]
            yield memoryview(lines)[:end]

    try:
        for chunk in response.iter_content(_READ_BYTES):
            pending += chunk
            if len(pending) >= _READ_BYTES and len(pending) >= block_bytes(pending):
                yield from take_lines()
            if len(pending) > MAX_RECORD_BYTES + _READ_BYTES:
                raise InputError(f"an item is longer than {MAX_RECORD_BYTES >> 20} MB")
    except OSError:
        yield from take_lines()
        raise
    # The last newline is optional, but half an item must be asked for again.
    if rest := pending[pending.rfind(b"\n") + 1 :]:
        with suppress(RecordError):
            decode_record(bytes(rest))
            pending += b"\n"
    yield from take_lines()
