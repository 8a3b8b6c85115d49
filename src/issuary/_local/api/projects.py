"""A project's spider numbers, settings, activity and summary."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from issuary._cloud.jobs import STATES
from issuary._cloud.local_home import LOCAL_PROJECT_ID
from issuary._formats.records import decode_record
from issuary._local.api.reading import EntrySelection
from issuary._local.api.replies import database_of, json_lines, parse_json, read_body, runner_of
from issuary._local.api.writing import store_lines
from issuary._local.db import Database, JobFilter


def project_ids(database: Database) -> list[int]:
    return sorted({LOCAL_PROJECT_ID, *database.spiders.projects()})


async def spider_number(request: Request) -> Response:
    runner, project, name = runner_of(request), request.path_params["project"], request.path_params["name"]
    spiders = runner.database.spiders
    number = next((spider.number for spider in spiders.of(project) if spider.name == name), None)
    if number is None and ("create" in request.query_params or await runner.project.has(name)):
        number = spiders.number_of(project, name)
    return json_lines([number])


async def settings(request: Request) -> Response:
    body = await read_body(request)
    stored, project = database_of(request).settings, request.path_params["project"]
    name = request.path_params.get("name")
    if request.method == "GET":
        return json_lines([stored.of(project).get(name) if name else stored.of(project)])
    if name:
        stored.update(project, {name: None if request.method == "DELETE" else parse_json(body, "The body")})
    else:
        stored.update(project, parse_json(body, "The body", dict))
    return Response()


async def read_activity(request: Request) -> Response:
    selection = EntrySelection(request)
    return await selection.reply(selection.of(database_of(request).activity.pages(request.path_params["project"])))


async def add_activity(request: Request) -> Response:
    def checked(line: bytes) -> bytes:
        decode_record(line)
        return line

    def store(lines: list[bytes]) -> int:
        database_of(request).activity.add(request.path_params["project"], lines)
        return len(lines)

    await store_lines(request, checked, store)
    return Response()


def _summary(request: Request, project: int) -> dict[str, Any]:
    counts = {state: database_of(request).count(JobFilter(project, states=[state])) for state in STATES[:3]}
    return {"project": project, **counts, "has_capacity": runner_of(request).has_room()}


async def summary(request: Request) -> Response:
    return json_lines([_summary(request, request.path_params["project"])])


async def summaries(request: Request) -> Response:
    """The summaries of all projects, or of those with a job in one of the given states."""
    states = request.query_params.getlist("state")
    rows = (_summary(request, project) for project in project_ids(database_of(request)))
    return json_lines([[row for row in rows if not states or any(map(row.get, states))]])


ROUTES = [
    Route("/ids/{project:int}/spider/{name}", spider_number),
    Route("/projects/jobsummaries", summaries),
    Route("/projects/{project:int}/jobsummary", summary),
    Route("/projects/{project:int}/settings", settings, methods=["GET", "POST"]),
    Route("/projects/{project:int}/settings/{name}", settings, methods=["GET", "POST", "DELETE"]),
    Route("/activity/{project:int}", read_activity),
    Route("/activity/{project:int}", add_activity, methods=["POST"]),
]
