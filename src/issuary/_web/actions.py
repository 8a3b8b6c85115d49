"""What the page can do to jobs. It asks the local cloud as any client would, whatever the environment points at."""

import json
from typing import Any

import requests
from msgspec import Struct
from starlette.exceptions import HTTPException

from issuary._cloud.jobs import RUN_FIELDS, is_script
from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._local.runner.project import LISTING_SECS, ScrapyProject
from issuary._web.replies import parsed
from issuary.errors import CloudError


class _JobRequest(Struct, forbid_unknown_fields=True):
    """A job to schedule. A spider has `arguments`, and a script a `command_line`."""

    spider: str
    arguments: dict[str, str] = {}
    command_line: str = ""
    settings: dict[str, Any] = {}
    tags: list[str] = []


class _Cancel(Struct, forbid_unknown_fields=True):
    """A job to cancel."""

    key: str


class Actions:
    """The page's actions on jobs. Each method takes a request's body."""

    def __init__(self, home: LocalHome) -> None:
        self._home = home

    def spiders(self, body: bytes) -> list[str]:
        """List the spiders and scripts. That runs the project's code, so it counts as an action."""
        spiders = self._call("GET", "api/spiders/list.json", params={"project": LOCAL_PROJECT_ID})["spiders"]
        return [*(spider["id"] for spider in spiders), *sorted(ScrapyProject(self._home.project_root).scripts())]

    def run(self, body: bytes) -> dict[str, str]:
        job = parsed(body, _JobRequest)
        if reserved := sorted(RUN_FIELDS & job.arguments.keys()):
            raise HTTPException(400, f"Scrapy Cloud keeps the name {reserved[0]} for itself. Rename that argument.")
        form = {"project": LOCAL_PROJECT_ID, "spider": job.spider, "add_tag": job.tags}
        form |= {"cmd_args": job.command_line} if is_script(job.spider) else job.arguments
        form["job_settings"] = json.dumps(job.settings)
        return {"key": self._call("POST", "api/run.json", data=form)["jobid"]}

    def cancel(self, body: bytes) -> dict[str, str]:
        key = parsed(body, _Cancel).key
        if not self._call("POST", f"jobq/{LOCAL_PROJECT_ID}/cancel", json=[{"key": key}])["count"]:
            raise HTTPException(409, f"Job {key} is neither pending nor running.")
        return {"key": key}

    def _call(self, method: str, path: str, **request: Any) -> Any:
        variables = self._home.variables()
        url, key = variables["SHUB_STORAGE"] + path, variables["SH_APIKEY"]
        with requests.Session() as session:
            session.trust_env = False  # No proxy can reach our loopback.
            try:
                reply = session.request(method, url, auth=(key, ""), timeout=LISTING_SECS + 5, **request)
                answer = reply.json()
            except requests.RequestException as error:
                raise CloudError(
                    f"The local cloud gave no answer ({error}). Check that it is running, and try again."
                ) from None
        if not reply.ok:
            raise HTTPException(400, answer["message"])
        return answer
