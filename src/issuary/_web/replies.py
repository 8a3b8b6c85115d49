"""What the page's endpoints share: their parameters, and the forms of their answers."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import msgspec
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from issuary._cloud.local_home import LocalHome
from issuary._local.api.replies import whole_number
from issuary._local.db import Database

T = TypeVar("T")

Query = QueryParams

ROWS_ON_A_PAGE = 50


def start_in(query: Query) -> int:
    """The number of a page's first row."""
    return whole_number(query.get("start", 0), "start", range(2**53))


def parsed(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except ValueError as error:
        raise HTTPException(400, f"This is no request for that action: {error}.") from None


def as_reply(answer: Any) -> Response:
    if isinstance(answer, Response):
        return answer
    return Response(json.dumps(msgspec.to_builtins(answer)), media_type="application/json")


def refusal(status: int, message: str) -> Response:
    return PlainTextResponse(message.encode(errors="backslashreplace"), status)


def download(parts: Iterable[bytes]) -> Response:
    return StreamingResponse(parts, media_type="application/octet-stream")


@contextmanager
def database_of(home: LocalHome) -> Iterator[Database]:
    if not home.database.exists():
        raise HTTPException(404, "The local cloud has no jobs.")
    with closing(Database(home.database)) as database:
        yield database
