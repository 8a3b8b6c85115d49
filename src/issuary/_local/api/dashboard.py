"""What Scrapy Cloud serves under `SHUB_APIURL`: scheduling, tags and listings."""

import re
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from issuary._cloud.command_line import split_command_line
from issuary._cloud.jobs import RUN_FIELDS, is_script
from issuary._local.api.projects import project_ids
from issuary._local.api.replies import (
    MAX_FORM_BYTES,
    Fields,
    database_of,
    json_lines,
    parse_json,
    read_body,
    read_form,
    runner_of,
    whole_number,
)
from issuary._local.db import JobFilter
from issuary._local.db.projects import Spider
from issuary._local.runner.job_queue import is_list_of_texts

# The variables that a job may not set, as they decide what code it runs, or which cloud it talks to.
_RESERVED_VARIABLE = re.compile(
    r"(SHUB_|SH_APIKEY$|SCRAPY_SETTINGS_MODULE$|PYTHON(?!UNBUFFERED$|HASHSEED$)|LD_|DYLD_|PATH$|.*[=\0])"
)


def _ok(**fields: Any) -> Response:
    return JSONResponse({"status": "ok", **fields})


def _environment(form: Fields) -> dict[str, str]:
    variables = parse_json(form.get("environment", "{}"), "environment", dict)
    if reserved := [name for name in variables if _RESERVED_VARIABLE.match(name)]:
        raise HTTPException(400, f"A job may not set {', '.join(reserved)}. Set it for `issuary serve` instead.")
    return {name: str(value) for name, value in variables.items()}


async def run(request: Request) -> Response:
    form = await read_form(request)
    project, spider = whole_number(form.get("project"), "project"), form.get("spider", "")
    launch = {
        "spider_args": {name: value for name, value in form.items() if name not in RUN_FIELDS},
        "job_cmd": [spider, *split_command_line(form.get("cmd_args", ""))] if is_script(spider) else None,
        "priority": whole_number(form.get("priority", 2), "priority", range(5)),
        "job_settings": parse_json(form.get("job_settings", "{}"), "job_settings", dict),
        "environment": _environment(form),
    }
    metadata = {
        "tags": list(dict.fromkeys(form.getlist("add_tag"))),
        "units": whole_number(form.get("units", 1), "units", range(1, 7)),
        "priority": launch["priority"],
        **{name: launch[name] or None for name in ("spider_args", "job_cmd", "job_settings", "environment")},
        **parse_json(form.get("meta", "{}"), "meta", dict),
        "scheduled_by": request.scope["caller"],
    }
    if metadata.get("state") == "running":
        metadata.setdefault("started_by", request.scope["caller"])
    return _ok(jobid=(await runner_of(request).schedule(project, spider, launch, metadata)).key)


async def update_tags(request: Request) -> Response:
    form, database = await read_form(request), database_of(request)
    if "job" in form:
        jobs = [job for key in form.getlist("job") if (job := database.job(key))]
    elif "spider" in form:
        jobs = database.find(JobFilter(whole_number(form.get("project"), "project"), form.getlist("spider")))
    else:
        raise HTTPException(400, "Name a job or a spider.")
    for job in jobs:
        tags = _changed(job.metadata.get("tags") or [], form.getlist("add_tag"), form.getlist("remove_tag"))
        database.update(job.key, {"tags": tags})
    return _ok(count=len(jobs))


def _changed(tags: list[str], added: list[str], removed: list[str]) -> list[str]:
    return [tag for tag in dict.fromkeys([*tags, *added]) if tag not in removed]


async def spiders(request: Request) -> Response:
    project = whole_number(request.query_params.get("project"), "project")
    names = await runner_of(request).project.spiders()
    tags = {spider.name: spider.tags for spider in database_of(request).spiders.of(project)}
    return _ok(spiders=[{"id": name, "tags": tags.get(name, []), "type": "manual", "version": None} for name in names])


def _spider_of(request: Request) -> Spider:
    project, number = request.path_params["project"], request.path_params["spider"]
    if spider := database_of(request).spiders.numbered(project, number):
        return spider
    raise HTTPException(404, f"There is no spider {project}/{number}.")


async def show_spider(request: Request) -> Response:
    spider = _spider_of(request)
    return json_lines([{"id": spider.number, "name": spider.name, "tags": spider.tags, "type": "manual"}])


async def update_spider_tags(request: Request) -> Response:
    changes = parse_json(await read_body(request, MAX_FORM_BYTES), "The body", dict)
    added, removed = changes.get("add", []), changes.get("remove", [])
    if not (is_list_of_texts(added) and is_list_of_texts(removed) and added + removed):
        raise HTTPException(400, "Give tags to `add` or to `remove`, as a list of texts.")
    spider = _spider_of(request)
    tags = _changed(spider.tags, added, removed)
    database_of(request).spiders.set_tags(request.path_params["project"], spider.number, tags)
    return await show_spider(request)


async def projects(request: Request) -> Response:
    return _ok(projects=project_ids(database_of(request)))


async def scrapy_settings(request: Request) -> Response:
    """Reply with empty settings, as the local cloud has no dashboard to set Scrapy settings in."""
    return _ok(project_settings={}, organization_settings={}, enabled_addons=[])


ROUTES = [
    Route("/api/run.json", run, methods=["POST"]),
    Route("/api/jobs/update.json", update_tags, methods=["POST"]),
    Route("/api/spiders/list.json", spiders),
    Route("/api/v2/projects/{project:int}/spiders/{spider:int}", show_spider),
    Route("/api/v2/projects/{project:int}/spiders/{spider:int}/tags", update_spider_tags, methods=["PATCH"]),
    Route("/api/scrapyd/listprojects.json", projects),
    Route("/api/settings/get.json", scrapy_settings),
]
