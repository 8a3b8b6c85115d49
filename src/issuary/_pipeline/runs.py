"""A pipeline's flow id never changes, so its managers need to be told which jobs are of the present crawl."""

import os
import time
from pathlib import Path

from issuary._cloud.job_tags import RUN_TAG
from issuary._cloud.local_home import LocalHome
from issuary._pipeline.plan import Instance

RUN_OPTION = f"--children-tag={RUN_TAG}"


class Runs:
    """The run that each manager is in. A file keeps it until it is over, so that a killed `up` is resumed as well."""

    def __init__(self, flow_id: str) -> None:
        self._flow_id = flow_id

    def arguments_for(self, instance: Instance) -> list[str]:
        """The arguments that put a manager into its open run, or into a new one."""
        if not instance.needs_a_run:
            return []
        path = self._file_of(instance)
        run = path.read_text() if path.exists() else ""
        if not run:
            LocalHome(needs_project=False).create()
            run = os.urandom(6).hex()
            path.write_text(run)
        return [RUN_OPTION + run]

    def began_at(self, instances: list[Instance]) -> float:
        """When the present crawl began: now, unless a manager's run is open since an earlier `up`."""
        files = [self._file_of(instance) for instance in instances if instance.needs_a_run]
        return min([time.time(), *(file.stat().st_mtime for file in files if file.exists())])

    def end(self, instance: Instance) -> None:
        if instance.needs_a_run:
            self._file_of(instance).unlink(missing_ok=True)

    def _file_of(self, instance: Instance) -> Path:
        return LocalHome(needs_project=False).run_file(f"{self._flow_id}.{instance.name}")
