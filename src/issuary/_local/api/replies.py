"""What the endpoints share: reading a request, and the shape of a reply."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from zlib_ng import gzip_ng, zlib_ng

from issuary._local.db import Database, Job
from issuary._local.runner.job_queue import Runner

JSON_LINES = "application/x-jsonlines"
MAX_FORM_BYTES = 100_000
MAX_BODY_BYTES = 64 << 20

_SENT_BYTES = 256 << 10
_SPOOLED_BYTES = 8 << 20

Fields = ImmutableMultiDict[str, str]


def runner_of(request: Request) -> Runner:
    runner: Runner = request.app.state.runner
    return runner


def database_of(request: Request) -> Database:
    return runner_of(request).database


def job_of(request: Request) -> Job:
    key = "{project}/{spider}/{number}".format(**request.path_params)
    if job := database_of(request).job(key):
        return job
    raise HTTPException(404, f"There is no job {key}.")


def json_lines(values: Iterable[Any], status: int = 200) -> Response:
    """A reply with one line of JSON for each value. The client reads every reply line by line."""
    return Response("".join(json.dumps(value) + "\n" for value in values), status, media_type=JSON_LINES)


async def streamed(parts: Iterator[bytes], media_type: str = JSON_LINES) -> Response:
    """A reply of any length. Other requests are served between two parts, so each must be quick, and may be empty."""

    async def gather() -> bytes:
        gathered, size = [], 0
        while size < _SENT_BYTES and (part := next(parts, None)) is not None:
            gathered.append(part)
            size += len(part)
            await asyncio.sleep(0)
        return b"".join(gathered)

    async def rest(body: bytes) -> AsyncIterator[bytes]:
        while body:
            yield body
            body = await gather()

    if len(first := await gather()) < _SENT_BYTES:
        return Response(first, media_type=media_type)
    return StreamingResponse(rest(first), media_type=media_type)


def whole_number(text: Any, name: str, allowed: range = range(2**63)) -> int:
    if not str(text).isdecimal() or len(str(text)) > 19 or int(text) not in allowed:
        raise HTTPException(400, f"{name} must be a whole number from {allowed[0]} to {allowed[-1]}.")
    return int(text)


def optional_number(fields: Fields, name: str) -> int | None:
    return whole_number(fields[name], name) if name in fields else None


def parse_json(text: str | bytes, what: str, kind: type = object) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise HTTPException(400, f"{what} is not JSON.") from None
    if not isinstance(value, kind):
        raise HTTPException(400, f"{what} is JSON of the wrong type. Send {'a list' if kind is list else 'an object'}.")
    return value


@asynccontextmanager
async def opened_body(request: Request, limit: float) -> AsyncIterator[IO[bytes]]:
    """The whole body as a file, inflated if it came as gzip. A large one waits on disk."""
    with SpooledTemporaryFile(_SPOOLED_BYTES) as sent:
        async for chunk in request.stream():
            sent.write(chunk)
            check_size(sent.tell(), limit)
        sent.seek(0)
        try:
            is_gzip = request.headers.get("content-encoding") == "gzip"
            yield gzip_ng.open(sent) if is_gzip else sent  # type: ignore[no-untyped-call]
        except (gzip_ng.BadGzipFile, EOFError, zlib_ng.error):  # type: ignore[misc]
            raise HTTPException(400, "The body is not sound gzip data.") from None


def check_size(size: int, limit: float) -> None:
    if size > limit:
        raise HTTPException(413, f"The request is over the limit of {limit:,} bytes. Send less at a time.")


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    async with opened_body(request, limit) as file:
        body = file.read(limit + 1)
    check_size(len(body), limit)
    return body


async def read_form(request: Request) -> Fields:
    body = (await read_body(request, MAX_FORM_BYTES)).decode(errors="replace")
    return Fields([*request.query_params.multi_items(), *parse_qsl(body, keep_blank_values=True)])
