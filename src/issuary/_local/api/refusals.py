"""How a request is refused, so that each part of the official client shows why, and none keeps on trying."""

import logging
import sqlite3

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from issuary._local.api.replies import json_lines
from issuary._local.api.writing import is_from_background_writer
from issuary._local.db import Database
from issuary._local.db.streams import log_entry
from issuary.errors import CloudError

logger = logging.getLogger("issuary.local")

_NOT_RETRIED = 300
"""The status that refuses a background writer. It retries any from 400 up, but logs this one and goes on."""

EXPLAINED = (HTTPException, CloudError, OverflowError, ClientDisconnect, sqlite3.OperationalError, OSError, Exception)
"""The errors that `explain` answers. For one that only `Exception` matches, the server also logs the traceback."""


def refusal(request: Request, database: Database, status: int, message: str) -> Response:
    if is_from_background_writer(request):
        complaint = f"A write to {request.scope['path']!r} was not stored in full. {message}"
        logger.error("%s", complaint)
        if database.job(caller := request.scope["caller"] or ""):
            database.append(caller, "logs", [log_entry(logging.ERROR, complaint)])
        # A frontier's writer reads `newcount` from any reply.
        return json_lines([{"message": message, "newcount": getattr(request.state, "newcount", 0)}], _NOT_RETRIED)
    if request.scope["path"].startswith("/api/"):
        return json_lines([{"status": "error", "message": message}], status)
    return PlainTextResponse(message.encode(errors="replace"), status)


def explain(request: Request, database: Database, error: Exception) -> Response:
    match error:
        case HTTPException():
            return refusal(request, database, error.status_code, error.detail)
        case CloudError():
            return refusal(request, database, 400, str(error))
        case OverflowError():
            return refusal(
                request, database, 400, "A number is too large for the database. Send one that fits 64 bits."
            )
        case ClientDisconnect():
            return Response(status_code=400)
        case sqlite3.OperationalError() | OSError():
            # Such trouble passes, as a full disk does. A writer that retries until then loses nothing.
            logger.error("The local cloud cannot use its disk: %s", error)
            return PlainTextResponse(f"The local cloud cannot use its disk: {error}", 503)
    return refusal(request, database, 500, f"The local cloud failed with {error!r}.")


async def lacking(request: Request) -> Response:
    path = request.scope["path"]
    # The client shows the message of an app call only for a 400, but would take that for a row of a `.jl` listing.
    status = 400 if path.startswith("/api/") and not path.endswith(".jl") else 501
    raise HTTPException(status, f"The local cloud does not have {request.method} {path}. Only Scrapy Cloud does.")
