"""The page, what it asks for, and the metrics. All of it only reads."""

import json
import os
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from shub_workflow._cloud.local_home import LocalHome
from shub_workflow._engine.layout import Layout
from shub_workflow._engine.rejected_files import grouped, read_rejected, rejected_files
from shub_workflow._local.database import Database, JobFilter
from shub_workflow._local.keys import OWNER, Keys
from shub_workflow._pipeline.plan import PIPELINE_FILE, Pipeline, load
from shub_workflow._pipeline.status import statuses
from shub_workflow._storage import Stores
from shub_workflow._storage.paths import shown
from shub_workflow._web.metrics import metric_lines
from shub_workflow.errors import IssuaryError

_HERE = Path(__file__).parent
_JOBS_SHOWN, _LOG_LINES_SHOWN, _ITEMS_SHOWN, _REJECTS_LOOKED_AT = 100, 300, 20, 2000
_LONGEST_TEXT = 2000
_JOB_FIELDS = ("key", "spider", "state", "close_reason", "tags", "items", "errors", "pending_time", "finished_time")


def _json(value: Any) -> Response:
    return Response(json.dumps(msgspec.to_builtins(value)), media_type="application/json")


class Page:
    def __init__(self, keys: Keys, database: Path, pipeline: Callable[[], Pipeline]) -> None:
        self._keys, self._database, self._pipeline = keys, database, pipeline
        self._store = Stores()

    def routes(self) -> list[Route]:
        endpoints = {"/metrics": self._metrics, "/page/stages": self._stages, "/page/rejects": self._rejects}
        endpoints |= {"/page/jobs": self._jobs, "/page/job": self._job}
        return [Route("/", self._shell), *(Route(path, self._guarded(answer)) for path, answer in endpoints.items())]

    def _is_owner(self, request: Request) -> bool:
        return self._keys.caller(request.headers.get("authorization", "")) == OWNER

    def _guarded(self, answer: Callable[[Request], Response]) -> Callable[[Request], Response]:
        def guarded(request: Request) -> Response:
            if not self._is_owner(request):
                return PlainTextResponse("Give the key in .issuary/key as the user of Basic authentication.", 401)
            try:
                return answer(request)
            except IssuaryError as error:
                return PlainTextResponse(str(error).encode(errors="backslashreplace"), 503)

        return guarded

    def _shell(self, request: Request) -> Response:
        """It holds no data, and asks for the key."""
        nonce, (html, style, script) = (
            os.urandom(16).hex(),
            ((_HERE / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")),
        )
        inline = f'<style nonce="{nonce}">{style}</style><script type="module" nonce="{nonce}">{script}</script>'
        policy = "default-src 'none'; connect-src 'self'; img-src data:; "
        policy += f"script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'"
        headers = {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'; form-action 'none'"}
        return HTMLResponse(
            html.replace("</head>", f"{inline}</head>"), 200 if self._is_owner(request) else 401, headers
        )

    def _metrics(self, request: Request) -> Response:
        text = "".join(metric_lines(statuses(self._store, self._pipeline())))
        return Response(text.encode(errors="replace"), media_type="text/plain; version=0.0.4")

    def _stages(self, request: Request) -> Response:
        pipeline = self._pipeline()
        stages = {
            instance.stage: {
                "name": instance.stage,
                "kind": instance.kind,
                "writes": instance.writes and shown(instance.writes),
                "after": sorted({other.stage for other in pipeline.before(instance)} - {instance.stage}),
            }
            for instance in pipeline.instances
        }
        found = [status.as_dict() for status in statuses(self._store, pipeline)]
        return _json({"name": pipeline.name, "stages": list(stages.values()), "instances": found})

    def _rejects(self, request: Request) -> Response:
        found = []
        for instance in self._pipeline().instances:
            if instance.state:
                layout = Layout(self._store, instance.state, instance.writes)
                entries = (entry for path in rejected_files(layout)[:-20:-1] for entry in read_rejected(layout, path))
                found += [
                    {"stage": instance.name, "group": g} for g in grouped(islice(entries, _REJECTS_LOOKED_AT), 3)[:5]
                ]
        return _json(found)

    def _jobs(self, request: Request) -> Response:
        if not self._database.exists():
            return _json([])
        with closing(Database(self._database)) as database:
            jobs = [job.described() for job in database.find(JobFilter(), count=_JOBS_SHOWN)]
        return _json([{name: job.get(name) for name in _JOB_FIELDS} for job in jobs])

    def _job(self, request: Request) -> Response:
        with closing(Database(self._database)) as database:
            if not (job := database.job(request.query_params.get("key", ""))):
                raise HTTPException(404, "There is no such job.")
            first = max(0, database.totals(job.key, "logs").count - _LOG_LINES_SHOWN)
            logs = b"".join(database.read(job.key, "logs", first)).splitlines()
            items = b"".join(database.read(job.key, "items", 0, _ITEMS_SHOWN)).splitlines()
        stats = job.metadata.get("scrapystats")
        return _json(
            {
                "stats": {name: str(value) for name, value in stats.items()} if isinstance(stats, dict) else {},
                "log": [str(json.loads(line).get("message"))[:_LONGEST_TEXT] for line in logs],
                "items": [line[:_LONGEST_TEXT].decode(errors="replace") for line in items],
            }
        )


def project_page(home: LocalHome, keys: Keys) -> Page:
    """Of the project's pipeline file as it is at each moment, if there is one."""
    path = home.project_root / PIPELINE_FILE

    @lru_cache(maxsize=1)
    def loaded(changed_at: float | None) -> Pipeline:
        return load(path) if changed_at else Pipeline(home.project_root.name, home.project_root, [])

    return Page(keys, home.database, lambda: loaded(path.stat().st_mtime if path.exists() else None))
