"""The routes of the page and the metrics, and who may use them."""

import mimetypes
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from issuary._cloud.local_home import LocalHome
from issuary._local.api.replies import MAX_FORM_BYTES, read_body
from issuary._local.keys import OWNER, CloudKeys
from issuary._pipeline.plan import PIPELINE_FILE, Pipeline, load, times_of_change
from issuary._pipeline.status import statuses
from issuary._storage import Stores
from issuary._web.actions import Actions
from issuary._web.flows import Flows
from issuary._web.jobs import Jobs
from issuary._web.metrics import metric_lines
from issuary._web.rejects import RejectViews
from issuary._web.replies import Query, as_reply, refusal
from issuary._web.rounds import RoundViews
from issuary._web.stages import Stages
from issuary._web.traces import Traces
from issuary.errors import IssuaryError

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Endpoint = Callable[[Request], Awaitable[Response]]


class Page:
    """The routes that show one pipeline, and the local cloud of its project."""

    def __init__(
        self, home: LocalHome, keys: CloudKeys, pipeline: Callable[[], Pipeline], allows_actions: bool
    ) -> None:
        self._home, self._keys, self._pipeline, self._allows_actions = home, keys, pipeline, allows_actions
        self._store = Stores()
        self._stages = Stages(home, self._store, pipeline)

    def routes(self) -> list[Route]:
        stages = self._stages
        jobs = Jobs(self._home)
        flows = Flows(self._home)
        rejects = RejectViews(self._store, stages)
        rounds = RoundViews(self._store, stages)
        actions = Actions(self._home)
        traces = Traces(self._store, stages)
        views: dict[str, Callable[[Query], Any]] = {
            "summary": self._summary,
            "pipeline": stages.overview,
            "stage": stages.stage,
            "rejects": rejects.by_reason,
            "rejects/download": rejects.download,
            "jobs": jobs.listing,
            "job": jobs.job,
            "job/entries": jobs.entries,
            "job/download": jobs.download,
            "flows": flows.listing,
            "flow": flows.flow,
            "rounds": rounds.listing,
            "source": rounds.source,
            "round": rounds.round,
            "trace": traces.in_states,
        }
        deeds: dict[str, Callable[[bytes], Any]] = {
            "spiders": actions.spiders,
            "run": actions.run,
            "cancel": actions.cancel,
            "decide": rounds.decide,
            "search": traces.with_original,
        }
        files = [path for path in _STATIC.rglob("*") if path.suffix in (".js", ".css")]
        return [
            Route("/", self._file(_STATIC / "index.html")),
            *(Route(f"/static/{path.relative_to(_STATIC)}", self._file(path)) for path in files),
            Route("/metrics", self._view(self._metrics)),
            *(Route(f"/page/{name}", self._view(view)) for name, view in views.items()),
            *(Route(f"/page/{name}", self._action(deed), methods=["POST"]) for name, deed in deeds.items()),
        ]

    def _is_owner(self, request: Request) -> bool:
        return self._keys.caller(request.headers.get("authorization", "")) == OWNER

    def _file(self, path: Path) -> Endpoint:
        """The endpoint for a static file. These need no key: they hold no data, and the page asks for the key."""
        kind = "text/javascript" if path.suffix == ".js" else mimetypes.types_map[path.suffix]

        async def serve(request: Request) -> Response:
            status = 401 if path.suffix == ".html" and not self._is_owner(request) else 200
            return Response(path.read_bytes(), status, _HEADERS, kind)

        return serve

    def _view(self, view: Callable[[Query], Any]) -> Endpoint:
        async def ask(request: Request) -> Response:
            return await run_in_threadpool(lambda: as_reply(view(request.query_params)))

        return self._guarded(ask)

    def _action(self, action: Callable[[bytes], Any]) -> Endpoint:
        async def act(request: Request) -> Response:
            # Another site can send JSON only with the server's consent, which we never give.
            is_json = request.headers.get("content-type") == "application/json"
            if not is_json or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
                raise HTTPException(403, "An action must come from the page itself, as JSON.")
            if not self._allows_actions:
                raise HTTPException(403, "With --host, the page has no actions. Add --allow-actions to have them.")
            body = await read_body(request, MAX_FORM_BYTES)
            return await run_in_threadpool(lambda: as_reply(action(body)))

        return self._guarded(act)

    def _guarded(self, endpoint: Endpoint) -> Endpoint:
        async def guarded(request: Request) -> Response:
            try:
                if not self._is_owner(request):
                    raise HTTPException(401, "Give the key in .issuary/key as a bearer token, a user or a password.")
                reply = await endpoint(request)
            except HTTPException as error:
                reply = refusal(error.status_code, error.detail)
            except IssuaryError as error:
                reply = refusal(503, str(error))
            reply.headers.update(_HEADERS)
            return reply

        return guarded

    def _summary(self, query: Query) -> dict[str, Any]:
        """The data for the page's top bar. It works even if the pipeline cannot be loaded, so jobs can still be run."""
        summary = {"allows_actions": self._allows_actions, "has_cloud": self._home.serving_port() is not None}
        try:
            return summary | self._stages.summary()
        except IssuaryError:
            return summary | {"name": self._home.project_root.name, "label": "state unknown", "tone": "bad"}

    def _metrics(self, query: Query) -> Response:
        text = "".join(metric_lines(statuses(self._store, self._pipeline())))
        return Response(text.encode(errors="replace"), media_type="text/plain; version=0.0.4")


class _ProjectPipeline:
    """The project's pipeline file and scripts as they are at each moment. They are loaded once for each change."""

    def __init__(self, root: Path) -> None:
        self._root, self._turn = root, threading.Lock()
        self._changed_at: tuple[float, ...] = ()
        self._loaded = Pipeline(root.name, root, [])

    def __call__(self) -> Pipeline:
        path = self._root / PIPELINE_FILE
        with self._turn:
            if (changed_at := times_of_change(path) if path.exists() else ()) != self._changed_at:
                self._loaded = load(path) if changed_at else Pipeline(self._root.name, self._root, [])
                self._changed_at = changed_at
            return self._loaded


def project_page(home: LocalHome, keys: CloudKeys, allows_actions: bool = True) -> Page:
    return Page(home, keys, _ProjectPipeline(home.project_root), allows_actions)
