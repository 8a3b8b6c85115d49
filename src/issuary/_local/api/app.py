"""The web application: the key is checked first, and every refusal says why."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from issuary._local.api import collections, dashboard, frontiers, jobs, projects, streams
from issuary._local.api.refusals import EXPLAINED, explain, lacking, refusal
from issuary._local.runner.job_queue import Runner


def build_app(runner: Runner, page: list[Route]) -> ASGIApp:
    """Build the API around the runner. The `page` routes are added to it, and check the key themselves."""

    async def handle(request: Request, error: Exception) -> Response:
        return explain(request, runner.database, error)

    resources = dashboard, jobs, streams, frontiers, collections, projects
    anything_else = Route("/{path:path}", lacking, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    app = Starlette(
        routes=[*page, *(route for resource in resources for route in resource.ROUTES), anything_else],
        exception_handlers=dict.fromkeys(EXPLAINED, handle),
    )
    app.state.runner = runner

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        scope["caller"] = runner.keys.caller(request.headers.get("authorization", ""))
        is_let_in = scope["caller"] or (scope["method"] == "GET" and any(scope["path"] == route.path for route in page))
        reply = app if is_let_in else refusal(request, runner.database, 401, "Authentication failed")
        await reply(scope, receive, send)

    return guarded
