"""What Scrapy Cloud serves under `SHUB_APIURL`: scheduling, tags and listings."""

import re
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from shub_workflow._cloud.jobs import RUN_FIELDS, is_script
from shub_workflow._cloud.local_home import LOCAL_PROJECT_ID
from shub_workflow._local.database import JobFilter
from shub_workflow._local.replies import Fields, parse_json, read_form, runner_of, whole_number

# These would decide what code a job runs, or which cloud it talks to.
_RESERVED_VARIABLE = re.compile(
    r"(SHUB_|SH_APIKEY$|SCRAPY_SETTINGS_MODULE$|PYTHON(?!UNBUFFERED$|HASHSEED$)|LD_|DYLD_|PATH$|.*[=\0])"
)
_COMMAND_LINE_PIECE = re.compile(r'(\\*)"|[ \t]+|\\+|[^ \t"\\]+')


def split_command_line(line: str) -> list[str]:
    """The inverse of `subprocess.list2cmdline`, which is how scripts send their arguments."""
    words: list[str] = []
    in_word = quoted = False
    for piece in _COMMAND_LINE_PIECE.finditer(line):
        text, backslashes = piece[0], piece[1]
        if text[0] in " \t" and not quoted:
            in_word = False
            continue
        if backslashes is not None:
            pairs, escaped = divmod(len(backslashes), 2)
            text, quoted = "\\" * pairs + '"' * escaped, quoted if escaped else not quoted
        words.append((words.pop() if in_word else "") + text)
        in_word = True
    return words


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
        **{name: launch[name] or None for name in ("spider_args", "job_cmd", "job_settings")},
        **parse_json(form.get("meta", "{}"), "meta", dict),
        "scheduled_by": request.scope["caller"],
    }
    return _ok(jobid=(await runner_of(request).schedule(project, spider, launch, metadata)).key)


async def update_tags(request: Request) -> Response:
    form, database = await read_form(request), runner_of(request).database
    if "job" in form:
        jobs = [job for key in form.getlist("job") if (job := database.job(key))]
    elif "spider" in form:
        jobs = database.find(JobFilter(whole_number(form.get("project"), "project"), form.getlist("spider")))
    else:
        raise HTTPException(400, "Name a job or a spider.")
    for job in jobs:
        tags = dict.fromkeys([*job.metadata.get("tags", ()), *form.getlist("add_tag")])
        database.update(job.key, {"tags": [tag for tag in tags if tag not in form.getlist("remove_tag")]})
    return _ok(count=len(jobs))


async def spiders(request: Request) -> Response:
    names = await runner_of(request).project.spiders()
    return _ok(spiders=[{"id": name, "tags": [], "type": "manual", "version": None} for name in names])


async def projects(request: Request) -> Response:
    return _ok(projects=sorted({LOCAL_PROJECT_ID, *runner_of(request).database.projects()}))


async def scrapy_settings(request: Request) -> Response:
    """There is no dashboard to set any in."""
    return _ok(project_settings={}, organization_settings={}, enabled_addons=[])


ROUTES = [
    Route("/api/run.json", run, methods=["POST"]),
    Route("/api/jobs/update.json", update_tags, methods=["POST"]),
    Route("/api/spiders/list.json", spiders),
    Route("/api/scrapyd/listprojects.json", projects),
    Route("/api/settings/get.json", scrapy_settings),
]
