"""The job queue and the jobs' metadata."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from issuary._cloud.jobs import STATES
from issuary._local.api.filters import conditions_in
from issuary._local.api.replies import (
    database_of,
    job_of,
    json_lines,
    optional_number,
    parse_json,
    read_body,
    runner_of,
    whole_number,
)
from issuary._local.db import Job, JobFilter
from issuary._local.db.entries import now_ms

_PAGE_SIZE = 1000
_SUMMARY_SIZE = 5
_USUAL_FIELDS = ("spider", "tags", "close_reason", "items", "pages", "logs", "errors", *(f"{s}_time" for s in STATES))
_FIXED_FIELDS = ("key", "project", "spider")
_JOB = "{project:int}/{spider:int}/{number:int}"


def _row(job: Job, request: Request) -> dict[str, Any]:
    described = job.described()
    wanted = request.query_params.getlist("jobmeta") or _USUAL_FIELDS
    row = {"key": job.key, "state": job.state, "ts": job.ts, "elapsed": max(1, now_ms() - job.ts)}
    return row | {name: described[name] for name in wanted if described.get(name, []) != []}


def _filter(request: Request) -> JobFilter:
    query = request.query_params
    since = optional_number(query, "startts")
    if stop := database_of(request).job(query.get("stop", "")):
        since = max(since or 0, stop.ts + 1)
    return JobFilter(
        request.path_params["project"],
        spiders=query.getlist("spider"),
        states=query.getlist("state") or ["finished"],
        keys=query.getlist("key"),
        any_tag=query.getlist("has_tag"),
        no_tag=query.getlist("lacks_tag"),
        since=since,
        before=optional_number(query, "endts"),
    )


def _page(request: Request, wanted: JobFilter, usual_size: int) -> list[dict[str, Any]]:
    start = optional_number(request.query_params, "start") or 0
    count = optional_number(request.query_params, "count")
    if count is None:
        count = usual_size
    if "filter" in request.query_params:
        jobs = _passing_filters(request, wanted)[start : start + count]
    else:
        jobs = database_of(request).find(wanted, start, count)
    return [_row(job, request) for job in jobs]


def _passing_filters(request: Request, wanted: JobFilter) -> list[Job]:
    conditions = conditions_in(request.query_params)
    return [job for job in database_of(request).find(wanted) if all(holds(job.described()) for holds in conditions)]


async def list_jobs(request: Request) -> Response:
    return json_lines(_page(request, _filter(request), _PAGE_SIZE))


async def count_jobs(request: Request) -> Response:
    wanted = _filter(request)
    has_filters = "filter" in request.query_params
    return json_lines([len(_passing_filters(request, wanted)) if has_filters else database_of(request).count(wanted)])


async def job_summaries(request: Request) -> Response:
    jobs = map(database_of(request).job, request.query_params.getlist("key"))
    return json_lines(_row(job, request) for job in jobs if job)


async def queue_summaries(request: Request) -> Response:
    database, path = database_of(request), request.path_params
    spiders = []
    if "spider" in path:
        spider = database.spiders.numbered(path["project"], path["spider"])
        spiders = [spider.name if spider else ""]
    queues = {
        state: JobFilter(path["project"], spiders, [state])
        for state in ([path["state"]] if "state" in path else STATES[:3])
    }
    return json_lines(
        {"name": state, "count": database.count(wanted), "summary": _page(request, wanted, _SUMMARY_SIZE)}
        for state, wanted in queues.items()
    )


async def last_jobs(request: Request) -> Response:
    """The job of each spider that finished last, in the order of the spiders' numbers."""
    database, path, query = database_of(request), request.path_params, request.query_params
    # `startafter` is the key of a spider, or of one of its jobs.
    after = whole_number(query["startafter"].split("/")[:2][-1], "startafter") if "startafter" in query else 0
    jobs = [
        job
        for spider in database.spiders.of(path["project"])
        if spider.number > after and path.get("spider") in (None, spider.number)
        for job in database.find(JobFilter(path["project"], [spider.name], ["finished"]), count=1)
    ]
    start, count = (optional_number(query, name) for name in ("start", "count"))
    return json_lines(_row(job, request) for job in jobs[start:][:count])


async def update_jobs(request: Request) -> Response:
    runner, replies = runner_of(request), []
    for line in (await read_body(request)).splitlines():
        changes = parse_json(line, "A line of the body", dict)
        if job := runner.database.job(str(changes.pop("key", ""))):
            runner.change(job, changes)
            replies.append({"key": job.key, "prevstate": job.state})
    return json_lines(replies)


async def cancel_jobs(request: Request) -> Response:
    runner, path = runner_of(request), request.path_params
    if "number" in path:
        keys = ["{project}/{spider}/{number}".format(**path)]
    elif (count := optional_number(request.query_params, "count")) is not None:
        keys = [job.key for job in runner.database.find(JobFilter(path["project"], states=["pending"]), 0, count)]
    else:
        entries = parse_json(await read_body(request), "The body", list)
        keys = [str(entry.get("key")) for entry in entries if isinstance(entry, dict)]
    return json_lines([{"count": sum(runner.cancel(key, request.scope["caller"]) for key in keys)}])


async def metadata(request: Request) -> Response:
    body = await read_body(request)
    job, field = job_of(request), request.path_params.get("field")
    if request.method == "GET":
        return json_lines([job.described().get(field) if field else job.described()])
    if request.method == "DELETE":
        changes = {field: None}
    else:
        changes = {field: parse_json(body, "The body")} if field else parse_json(body, "The body", dict)
    runner_of(request).change(
        job, {name: value for name, value in changes.items() if name and name not in _FIXED_FIELDS}
    )
    return Response()


ROUTES = [
    Route("/jobq/{project:int}/list", list_jobs),
    Route("/jobq/{project:int}/count", count_jobs),
    Route("/jobq/{project:int}/jobsummary", job_summaries),
    *(
        Route(f"/jobq/{{project:int}}{spider}/summary{state}", queue_summaries)
        for spider in ("", "/{spider:int}")
        for state in ("", "/{state}")
    ),
    Route("/jobq/{project:int}/update", update_jobs, methods=["POST"]),
    Route("/jobq/{project:int}/cancel", cancel_jobs, methods=["POST"]),
    Route(f"/jobq/{_JOB}/cancel", cancel_jobs, methods=["POST"]),
    Route(f"/jobs/{_JOB}", metadata, methods=["GET", "POST"]),
    Route(f"/jobs/{_JOB}/{{field}}", metadata, methods=["GET", "POST", "DELETE"]),
    Route("/spiders/{project:int}/lastjobsummary", last_jobs),
    Route("/spiders/{project:int}/{spider:int}/lastjobsummary", last_jobs),
]
