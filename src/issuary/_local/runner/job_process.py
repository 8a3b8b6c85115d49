"""One job as a process, in the surroundings that the platform gives it."""

import asyncio
import json
import logging
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from issuary._cloud.local_home import client_variables
from issuary._formats.unreadable import MAX_RECORD_BYTES
from issuary._local.db import Database, Job
from issuary._local.keys import CloudKeys
from issuary._local.runner.job_output import JobOutput
from issuary._local.runner.project import ScrapyProject

_DRAIN_SECS = 5
# The entry point would open Scrapy's console on every address.
_PLATFORM_SETTINGS = {"TELNETCONSOLE_ENABLED": False}


class JobProcess:
    """Starts a job's process, stores what that writes, and reports how it ended."""

    def __init__(self, job: Job, project: ScrapyProject, database: Database, keys: CloudKeys, port: int) -> None:
        self.imposed_outcome: str | None = None
        self._job = job
        self._project = project
        self._keys = keys
        self._port = port
        token = keys.job_token(job.key)
        # The last is the token as it stands in SHUB_JOBAUTH.
        self._output = JobOutput(database, job.key, [keys.master, token, token.encode().hex()])
        self._process: asyncio.subprocess.Process | None = None

    async def run(self) -> tuple[str, int]:
        """The job's outcome and exit status, once all that it wrote is stored."""
        try:
            status = await self._run_process()
        except (OSError, KeyError, ValueError) as error:
            self._output.log(logging.ERROR, f"The job could not be run: {error!r}")
            status = 1
        self._output.flush()
        said = self._output.outcome
        outcome = "failed" if status and said in (None, "finished") else (said or "finished")
        exit_status = 128 - status if status < 0 else status
        return self.imposed_outcome or outcome, exit_status

    def stop(self, outcome: str, patience_secs: float, outcome_if_killed: str) -> None:
        def kill() -> None:
            self.imposed_outcome = outcome_if_killed
            self._signal(signal.SIGKILL)

        if self.imposed_outcome is None:
            self.imposed_outcome = outcome
            self._signal(signal.SIGTERM)
        asyncio.get_running_loop().call_later(patience_secs, kill)

    def _signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    async def _run_process(self) -> int:
        with ExitStack() as afterwards, ExitStack() as on_exit:
            workplace = Path(tempfile.mkdtemp(prefix="issuary-job-"))
            afterwards.callback(shutil.rmtree, workplace, ignore_errors=True)
            os.mkfifo(workplace / "pipe")
            pipe_end = os.open(workplace / "pipe", os.O_RDONLY | os.O_NONBLOCK)
            # Without a writer of our own, the pipe would seem to have ended before the job opens it.
            on_exit.callback(os.close, os.open(workplace / "pipe", os.O_WRONLY))
            pipe = await _reader(pipe_end, afterwards)
            lifeline, held_lifeline = os.pipe()
            printed, printing = os.pipe()
            for descriptor in (lifeline, held_lifeline, printing):
                on_exit.callback(os.close, descriptor)
            stream = await _reader(printed, afterwards)
            script = self._project.scripts()[self._job.spider] if self._job.launch["job_cmd"] else None
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", Path(__file__).with_name("job_main.py"), str(lifeline), workplace),
                *([script.parent] if script else []),
                cwd=self._project.root,
                env=self._environment(workplace, script),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=printing,
                stderr=printing,
                pass_fds=[lifeline],
                start_new_session=True,
            )
            if self.imposed_outcome:
                self._signal(signal.SIGTERM)
            reading = asyncio.gather(self._output.read_pipe(pipe), self._output.read_stream(stream))
            reading.add_done_callback(lambda _: self._signal(signal.SIGKILL))  # Only a failure ends it early.
            status = await self._process.wait()
            on_exit.close()
            # A process that left the job's group could hold the pipe open for ever.
            with suppress(TimeoutError):
                await asyncio.wait_for(reading, _DRAIN_SECS)
            return status

    def _environment(self, workplace: Path, script: Path | None) -> dict[str, str]:
        job, launch = self._job, self._job.launch
        data = job.described() | {"auth": self._keys.job_token(job.key), "spider_args": launch["spider_args"]}
        # The entry point acts on these, so they do not come from the metadata.
        for name in ("job_cmd", "job_env", "job_name", "settings", "api_url"):
            data.pop(name, None)
        data["spider_type"] = "manual"
        paths = [self._project.root]
        if script:
            data["job_cmd"] = launch["job_cmd"]
            paths = [_distribution_with(script, workplace), *paths]
        settings = {"project_settings": _PLATFORM_SETTINGS, "job_settings": launch["job_settings"]}
        (workplace / "tmp").mkdir()
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("SHUB_")},
            **launch["environment"],
            **client_variables(self._port, self._keys.job_api_key(job.key), job.project),
            "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")])),
            "TMPDIR": str(workplace / "tmp"),
            "SHUB_JOBKEY": job.key,
            "SHUB_SPIDER": job.spider,
            "SHUB_FIFO_PATH": str(workplace / "pipe"),
            "SHUB_JOB_DATA": json.dumps(data),
            "SHUB_SETTINGS": json.dumps(settings),
        }


def _distribution_with(script: Path, workplace: Path) -> Path:
    """Make a distribution that holds the script, as a deployed egg would.

    The entry point takes scripts from the first distribution that has Scrapy settings.
    """
    info = workplace / "site" / "project-0.dist-info"
    (info / "scripts").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: project\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[scrapy]\nsettings = settings\n")
    (info / "scripts" / script.name).symlink_to(script)
    return info.parent


async def _reader(descriptor: int, resources: ExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(MAX_RECORD_BYTES)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb", buffering=0)
    )
    resources.callback(transport.close)
    return reader
