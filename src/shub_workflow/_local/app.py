"""The web application: the key is checked first, and every refusal says why."""

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from shub_workflow._local import app_endpoints, job_endpoints, stream_endpoints
from shub_workflow._local.runner import Runner
from shub_workflow.errors import CloudError


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"status": "error", "message": message}, status)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _refusal(error.status_code, error.detail)
    return _refusal(400, "A number is too large." if isinstance(error, OverflowError) else str(error))


async def _lacking(request: Request) -> Response:
    # The client shows the message of an app call only for a 400.
    status = 400 if request.url.path.startswith("/api/") else 501
    return _refusal(
        status, f"The local cloud does not have {request.method} {request.url.path}. Only Scrapy Cloud does."
    )


def build_app(runner: Runner, page: list[Route]) -> ASGIApp:
    """The routes of the page check the key themselves."""
    anything_else = Route("/{path:path}", _lacking, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    app = Starlette(
        routes=[*page, *app_endpoints.ROUTES, *stream_endpoints.ROUTES, *job_endpoints.ROUTES, anything_else],
        exception_handlers={HTTPException: _explain, CloudError: _explain, OverflowError: _explain},
    )
    app.state.runner = runner

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scope["caller"] = runner.keys.caller(Headers(scope=scope).get("authorization", ""))
        is_let_in = scope["caller"] or (scope["method"] == "GET" and any(scope["path"] == route.path for route in page))
        await (app if is_let_in else _refusal(401, "Authentication failed"))(scope, receive, send)

    return guarded
