"""Taking in JSON lines, from a direct call or from one of the client's background writers.

A background writer sends a refused batch again for 30 hours, while `flush` blocks, and cannot correct it or split it.
So its batch may have any size, its good lines are stored, and a refusal takes a form that it does not retry.
"""

import asyncio
import json
import math
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

from issuary._local.api.replies import MAX_BODY_BYTES, check_size, opened_body
from issuary._local.runner.job_output import PLATFORM_ITEM_BYTES
from issuary.errors import RecordError

Parsed = TypeVar("Parsed")

_PIECE_BYTES = 8 << 20


def is_from_background_writer(request: Request) -> bool:
    """Whether a background writer sent the request. Only those number their lines and always name an encoding."""
    return request.method == "POST" and "start" in request.query_params and "content-encoding" in request.headers


async def store_lines(request: Request, parse: Callable[[bytes], Parsed], store: Callable[[list[Parsed]], int]) -> int:
    """Parse and store the body's lines, and return the sum of what `store` returned.

    If `parse` raises a `RecordError`, a direct call stores nothing, and a background writer's other lines are stored.
    """
    is_writer = is_from_background_writer(request)
    limit = math.inf if is_writer else MAX_BODY_BYTES
    piece: list[Parsed] = []
    size = bad_lines = request.state.newcount = 0
    refusal = None
    async with opened_body(request, limit) as body:
        for number, line in _lines(body):
            try:
                if len(line) > PLATFORM_ITEM_BYTES:
                    raise RecordError("over the limit of 1 MB")
                piece.append(parse(line + b"\n"))
            except RecordError as error:
                bad_lines += 1
                status = 413 if len(line) > PLATFORM_ITEM_BYTES else 400
                refusal = refusal or HTTPException(status, f"Line {number} is refused: {error}.")
                if not is_writer:
                    raise refusal from None
            size += len(line)
            if size >= _PIECE_BYTES:
                check_size(size, limit)
                if is_writer:
                    request.state.newcount += store(piece)
                    piece, size = [], 0
                    await asyncio.sleep(0)
    if piece:
        request.state.newcount += store(piece)
    if refusal:
        raise HTTPException(refusal.status_code, f"{refusal.detail} Lines refused: {bad_lines:,}. The rest are stored.")
    return int(request.state.newcount)


def parse_value(line: bytes) -> Any:
    """Decode a line of JSON that need not be an object."""
    try:
        return json.loads(line.decode())
    except (ValueError, RecursionError):
        raise RecordError("not JSON") from None


def _lines(body: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that are not blank. A line over the limit is cut, but stays long enough to be refused."""
    number = 0
    most = PLATFORM_ITEM_BYTES + len(b"\r\n")
    while line := body.readline(most):
        number += 1
        if len(line) == most and not line.endswith(b"\n"):
            while (rest := body.readline(most)) and not rest.endswith(b"\n"):
                pass
            yield number, line
        elif line := line.strip():
            yield number, line
