"""A job's items, log entries, requests and samples."""

from functools import partial
from itertools import chain
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from issuary._formats.lines import split_lines
from issuary._formats.records import decode_record, encode_line
from issuary._local.api.reading import EntrySelection
from issuary._local.api.replies import database_of, job_of, json_lines, optional_number, streamed, whole_number
from issuary._local.api.writing import parse_value, store_lines
from issuary._local.db.entries import Pages, StoredEntry
from issuary._local.db.streams import Written
from issuary.errors import RecordError

_STORED_BYTES = 1 << 20


def _index(text: str, name: str) -> int:
    """An entry's number, given as its key or as the number alone."""
    return whole_number(text.rpartition("/")[2], name, range(2**62))


def _ranges(request: Request, count: int | None) -> list[tuple[int, int | None]]:
    """The number of the first entry, and the most entries, of each part of the stream that is asked for."""
    query = request.query_params
    if "index" in request.path_params:
        return [(request.path_params["index"], 1)]
    if "index" in query:
        return [(index, 1) for index in sorted({_index(text, "index") for text in query.getlist("index")})]
    if "startafter" in query:
        return [(_index(query["startafter"], "startafter") + 1, count)]
    return [(_index(query.get("start", "0"), "start"), count)]


def _as_served(kind: str, needs_time: bool, entry: StoredEntry) -> StoredEntry:
    """The entry as Scrapy Cloud serves it: a request has no null fields, and all but items carry their own time."""
    if kind == "items" or not (needs_time or kind == "requests"):
        return entry
    value = parse_value(entry.line)
    time = next(iter(value), None) if kind == "samples" else value.get("time")
    if kind == "requests":
        entry = entry._replace(line=encode_line({name: field for name, field in value.items() if field is not None}))
    return entry._replace(ts=time) if isinstance(time, int) else entry


async def read(kind: str, request: Request) -> Response:
    job, selection = job_of(request), EntrySelection(request, ("start", "startafter", "index"))
    ranges = _ranges(request, None if selection.skips_some else selection.count)
    chunks = chain.from_iterable(database_of(request).chunks(job.key, kind, *each) for each in ranges)
    if selection.is_verbatim and kind != "requests" and len(ranges) == 1:
        return await streamed(lines for _, _, lines in chunks)

    def pages() -> Pages:
        for first, ts, lines in chunks:
            numbered = enumerate(split_lines(lines), first)
            entries = (StoredEntry(f"{job.key}/{index}", ts or job.ts, line) for index, line in numbered)
            yield [_as_served(kind, selection.needs_times, entry) for entry in entries]

    return await selection.reply(selection.of(pages()))


def _sample(line: bytes) -> Any:
    sample = parse_value(line)
    if not isinstance(sample, list):
        raise RecordError("not a list, as a sample must be")
    return sample


async def write(kind: str, request: Request) -> Response:
    key, database = job_of(request).key, database_of(request)
    decode = _sample if kind == "samples" else decode_record
    start = optional_number(request.query_params, "start")

    def store(entries: list[Written]) -> int:
        nonlocal start
        lines = [line for line, _ in entries]
        # The client numbers what it sends, so that a repeated request adds nothing.
        if start is not None:
            stored = split_lines(b"".join(database.read(key, kind, start, len(lines))))
            entries = entries[len(stored) :] if stored == lines[: len(stored)] else entries
            start += len(lines)
        step = max(1, _STORED_BYTES * len(lines) // (sum(map(len, lines)) or 1))
        for first in range(0, len(entries), step):
            database.append(key, kind, entries[first : first + step])
        return len(entries)

    return json_lines([{"newcount": await store_lines(request, lambda line: (line, decode(line)), store)}])


async def stats(kind: str, request: Request) -> Response:
    totals = database_of(request).totals(job_of(request).key, kind)
    return json_lines(
        [{"counts": totals.fields, "totals": {"input_values": totals.count, "input_bytes": totals.bytes}}]
    )


ROUTES = [
    Route(f"/{kind}/{{project:int}}/{{spider:int}}/{{number:int}}{tail}", partial(endpoint, kind), methods=[method])
    for kind in ("items", "logs", "requests", "samples")
    for method, tail, endpoint in (
        ("GET", "", read),
        ("GET", "/{index:int}", read),
        ("GET", "/stats", stats),
        ("POST", "", write),
    )
]
