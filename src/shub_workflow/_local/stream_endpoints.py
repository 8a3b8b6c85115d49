"""A job's items, log entries and requests."""

import asyncio
import json
import operator
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from shub_workflow._formats.lines import split_lines
from shub_workflow._formats.records import decode_record, with_fields
from shub_workflow._local.job_output import PLATFORM_ITEM_BYTES
from shub_workflow._local.replies import (
    JSON_LINES,
    job_of,
    json_lines,
    optional_number,
    parse_json,
    read_body,
    runner_of,
    whole_number,
)
from shub_workflow.errors import RecordError

_MSGPACK = "application/x-msgpack"
_SENT_BYTES = 256 << 10
_STORED_BYTES = 1 << 20
_KNOWN_PARAMETERS = {"count", "start", "startafter", "meta", "filter"}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "contains": operator.contains,
    "haselement": operator.contains,
}


def _condition(text: str) -> Callable[[dict[str, Any]], bool]:
    match parse_json(text, "filter"):
        case [str(field), "exists", _]:
            return lambda record: field in record
        case [str(field), str(comparison), list(values)] if comparison in _COMPARISONS:

            def holds(record: dict[str, Any]) -> bool:
                with suppress(KeyError, TypeError):
                    return any(_COMPARISONS[comparison](record[field], value) for value in values)
                return False

            return holds
    raise HTTPException(501, f"The local cloud has only the filters exists, {', '.join(_COMPARISONS)}.")


def _as_msgpack(line: bytes) -> bytes:
    try:
        return msgspec.msgpack.encode(json.loads(line))
    except (OverflowError, UnicodeEncodeError):
        # MessagePack has no form for a huge number or a lone surrogate, so they go as text and as a question mark.
        text = json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")
        return msgspec.msgpack.encode(json.loads(text, parse_int=lambda n: int(n) if -(2**63) <= int(n) < 2**64 else n))


def _range(request: Request) -> tuple[int, int | None]:
    query = request.query_params
    if unknown := sorted(set(query) - _KNOWN_PARAMETERS):
        raise HTTPException(501, f"The local cloud has no {unknown[0]} parameter here.")
    if "index" in request.path_params:
        return request.path_params["index"], 1
    start = 0
    for name, step in (("start", 0), ("startafter", 1)):
        if name in query:
            start = whole_number(query[name].rpartition("/")[2], name, range(2**62)) + step
    return start, optional_number(query, "count")


async def read(kind: str, request: Request) -> Response:
    job, (start, count), query = job_of(request), _range(request), request.query_params
    conditions, wants_key = list(map(_condition, query.getlist("filter"))), "_key" in query.getlist("meta")
    wants_msgpack = _MSGPACK in request.headers.get("accept", "")
    parts = runner_of(request).database.read(job.key, kind, start, None if conditions else count)

    def one_by_one(chunks: Iterator[bytes]) -> Iterator[bytes]:
        for index, line in enumerate((line for chunk in chunks for line in split_lines(chunk)), start):
            if all(holds(decode_record(line)) for holds in conditions):
                line = with_fields(line, {"_key": f"{job.key}/{index}"}) if wants_key else line
                yield _as_msgpack(line) if wants_msgpack else line

    if conditions or wants_key or wants_msgpack:
        parts = islice(one_by_one(parts), count)

    def gather() -> bytes:
        gathered, size = [], 0
        while size < _SENT_BYTES and (part := next(parts, None)):
            gathered.append(part)
            size += len(part)
        return b"".join(gathered)

    async def rest(body: bytes) -> AsyncIterator[bytes]:
        while body:
            yield body
            await asyncio.sleep(0)  # A fast reader must not keep the server from everyone else.
            body = gather()

    first, media_type = gather(), _MSGPACK if wants_msgpack else JSON_LINES
    if len(first) < _SENT_BYTES:
        return Response(first, media_type=media_type)
    return StreamingResponse(rest(first), media_type=media_type)


async def write(kind: str, request: Request) -> Response:
    lines = [line for line in split_lines(await read_body(request)) if not line.isspace()]
    job, database = job_of(request), runner_of(request).database
    if any(len(line) > PLATFORM_ITEM_BYTES for line in lines):
        raise HTTPException(413, "An entry is over the limit of 1 MB.")
    try:
        entries = [(line, decode_record(line)) for line in lines]
    except RecordError as error:
        raise HTTPException(400, f"A line is {error}.") from None
    # The client numbers what it sends, so that a repeated request adds nothing.
    if (start := optional_number(request.query_params, "start")) is not None:
        stored = split_lines(b"".join(database.read(job.key, kind, start, len(lines))))
        entries = entries[len(stored) :] if stored == lines[: len(stored)] else entries
    step = max(1, _STORED_BYTES * len(lines) // (sum(map(len, lines)) or 1))
    for first in range(0, len(entries), step):
        database.append(job.key, kind, entries[first : first + step])
    return json_lines([{"newcount": len(entries)}])


async def stats(kind: str, request: Request) -> Response:
    totals = runner_of(request).database.totals(job_of(request).key, kind)
    return json_lines(
        [{"counts": totals.fields, "totals": {"input_values": totals.count, "input_bytes": totals.bytes}}]
    )


ROUTES = [
    Route(f"/{kind}/{{project:int}}/{{spider:int}}/{{number:int}}{tail}", partial(endpoint, kind), methods=[method])
    for kind in ("items", "logs", "requests")
    for method, tail, endpoint in (
        ("GET", "", read),
        ("GET", "/{index:int}", read),
        ("GET", "/stats", stats),
        ("POST", "", write),
    )
]
