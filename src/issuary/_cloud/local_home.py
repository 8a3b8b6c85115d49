"""`.issuary/` in a Scrapy project: how a client finds the local cloud that serves it."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from issuary.errors import CloudError, ConfigurationError

LOCAL_PROJECT_ID = 1
MAX_JOBS = 8


class LocalHome:
    """The folder in which a project's local cloud keeps its files."""

    def __init__(self, here: Path | None = None, needs_project: bool = True) -> None:
        """Find the Scrapy project around `here`, by default the working directory."""
        here = here or Path.cwd()
        root = next((folder for folder in (here, *here.parents) if (folder / "scrapy.cfg").is_file()), None)
        if root is None and needs_project:
            raise ConfigurationError(
                f"The local cloud belongs to a Scrapy project, and there is no scrapy.cfg in {here} or above it. "
                "Go to your project, or make one with `scrapy startproject`."
            )
        self.project_root = root or here
        self.folder = self.project_root / ".issuary"
        self.database = self.folder / "cloud.sqlite"
        self.key_file = self.folder / "key"
        self.port_file = self.folder / "port"
        """The port last used. The server locks this file for as long as it listens there."""

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        (self.folder / ".gitignore").write_text("*\n")

    def run_file(self, name: str) -> Path:
        """The file that holds the run which a pipeline's manager is in, until that run is over."""
        return self.folder / f"{name}.run"

    def open_runs(self) -> set[str]:
        """The runs that a manager of any of the project's pipelines is in, or will resume."""
        runs = set()
        for file in self.folder.glob(self.run_file("*").name):
            with suppress(FileNotFoundError):
                runs.add(file.read_text())
        return runs

    def serving_port(self) -> int | None:
        with suppress(FileNotFoundError), self.port_file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read())
        return None

    def variables(self) -> dict[str, str]:
        """The environment variables that point a client at the running cloud."""
        if (port := self.serving_port()) is None:
            raise CloudError(f"No local cloud serves {self.project_root}. Start one there with `issuary serve`.")
        return client_variables(port, self.key_file.read_text(), LOCAL_PROJECT_ID)

    def point_this_process_here(self) -> None:
        """Set the variables in this process, so that a client which the script builds reaches this cloud too."""
        variables = self.variables()
        # A job of this cloud has a key of its own, by which the jobs that it schedules are known.
        if not (os.environ.get("SHUB_JOBKEY") and os.environ.get("SHUB_STORAGE") == variables["SHUB_STORAGE"]):
            os.environ.update(variables)


def client_variables(port: int, key: str, project_id: int) -> dict[str, str]:
    url = f"http://127.0.0.1:{port}/"
    return {
        "SH_APIKEY": key,
        "SHUB_APIURL": url + "api/",
        "SHUB_STORAGE": url,
        "SHUB_JOBQ": url,
        "PROJECT_ID": str(project_id),
    }
