"""A local cloud for one test."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._formats.records import Record, encode_line
from issuary._local.db import Database
from issuary._local.sharing import require_extra
from issuary.errors import CloudError, ConfigurationError

if TYPE_CHECKING:
    from scrapinghub import ScrapinghubClient


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class LocalCloud:
    """A context manager that runs an empty local cloud for the Scrapy project around the working directory.

    Within the block the environment points at this cloud, so that a script under test reaches no other.
    """

    variables: dict[str, str]
    """The environment variables that point a client at this cloud."""

    def __enter__(self) -> Self:
        self._start()
        before = {name: os.environ.get(name) for name in self._environment}
        self._held.callback(_set_variables, before)
        _set_variables(self._environment)
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    @property
    def _environment(self) -> dict[str, str | None]:
        """The variables to set within the block. None stands for one that must be unset."""
        return {**self.variables, "SHUB_JOBKEY": None}

    def _start(self) -> None:
        require_extra()
        with ExitStack() as held:
            root = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="issuary-cloud-"))).resolve()
            with suppress(ConfigurationError):
                for path in LocalHome().project_root.iterdir():
                    if path.name != ".issuary":
                        (root / path.name).symlink_to(path)
            if not (root / "scrapy.cfg").exists():
                (root / "scrapy.cfg").touch()
            command = [sys.executable, "-P", "-m", "issuary._cli", "serve"]
            environment = {name: value for name, value in os.environ.items() if name != "SHUB_JOBKEY"}
            server = held.enter_context(subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE))
            held.callback(server.terminate)
            if not server.stdout or not server.stdout.readline():
                raise CloudError("The local cloud did not start. Its error is in the captured output.")
            self._home = LocalHome(root)
            self.variables = self._home.variables()
            self._held = held.pop_all()

    def add_job(
        self,
        spider: str,
        items: Iterable[Record] = (),
        tags: Sequence[str] = (),
        spider_args: Mapping[str, str] | None = None,
        state: str = "finished",
    ) -> str:
        """Add a job that never ran, with these items, and return its key."""
        metadata: dict[str, Any] = {"state": state, "tags": list(tags), "spider_args": dict(spider_args or {})}
        metadata["close_reason"] = "finished" if state == "finished" else None
        with closing(Database(self._home.database)) as database:
            key = database.create(LOCAL_PROJECT_ID, spider, {"spider_args": metadata["spider_args"]}, metadata).key
            if entries := [(encode_line(item), item) for item in items]:
                database.append(key, "items", entries)
        return key

    def tags_of(self, key: str) -> list[str]:
        """The tags that the job has now."""
        return list(self.client.get_job(key).metadata.get("tags") or [])

    @property
    def client(self) -> "ScrapinghubClient":
        """A `ScrapinghubClient` for this cloud."""
        from scrapinghub import ScrapinghubClient

        key, app, storage, jobq = (
            self.variables[name] for name in ("SH_APIKEY", "SHUB_APIURL", "SHUB_STORAGE", "SHUB_JOBQ")
        )
        return ScrapinghubClient(key, dash_endpoint=app, endpoint=storage, jobq_endpoint=jobq)
