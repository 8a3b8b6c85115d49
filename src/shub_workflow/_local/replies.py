"""What the endpoints share: reading a request, and the shape of a reply."""

import io
import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from zlib_ng import gzip_ng, zlib_ng

from shub_workflow._local.database import Job
from shub_workflow._local.runner import Runner

JSON_LINES = "application/x-jsonlines"
MAX_FORM_BYTES = 100_000
MAX_BODY_BYTES = 64 << 20

Fields = ImmutableMultiDict[str, str]


def runner_of(request: Request) -> Runner:
    runner: Runner = request.app.state.runner
    return runner


def job_of(request: Request) -> Job:
    key = "{project}/{spider}/{number}".format(**request.path_params)
    if job := runner_of(request).database.job(key):
        return job
    raise HTTPException(404, f"There is no job {key}.")


def json_lines(values: Iterable[Any], status: int = 200) -> Response:
    """The client reads every reply line by line."""
    return Response("".join(json.dumps(value) + "\n" for value in values), status, media_type=JSON_LINES)


def whole_number(text: Any, name: str, allowed: range = range(2**63)) -> int:
    if not str(text).isdecimal() or len(str(text)) > 19 or int(text) not in allowed:
        raise HTTPException(400, f"{name} must be a whole number from {allowed[0]} to {allowed[-1]}.")
    return int(text)


def optional_number(fields: Fields, name: str) -> int | None:
    return whole_number(fields[name], name) if name in fields else None


def parse_json(text: str | bytes, what: str, kind: type | tuple[type, ...] = object) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise HTTPException(400, f"{what} is not JSON.") from None
    if not isinstance(value, kind):
        raise HTTPException(400, f"{what} is JSON of the wrong type.")
    return value


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            break
    if len(body) <= limit and request.headers.get("content-encoding") == "gzip":
        try:
            body = bytearray(gzip_ng.open(io.BytesIO(body)).read(limit + 1))  # type: ignore[no-untyped-call]
        except (OSError, EOFError, zlib_ng.error):  # type: ignore[misc]
            raise HTTPException(400, "The body is not sound gzip data.") from None
    if len(body) > limit:
        raise HTTPException(413, f"The request is over the limit of {limit:,} bytes. Send less at a time.")
    return bytes(body)


async def read_form(request: Request) -> Fields:
    body = (await read_body(request, MAX_FORM_BYTES)).decode(errors="replace")
    return Fields([*request.query_params.multi_items(), *parse_qsl(body, keep_blank_values=True)])
