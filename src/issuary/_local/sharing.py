"""A cloud that is started on demand, and lives for as long as some command uses it or some job runs."""

import fcntl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from typing import IO

from issuary._cloud.jobs import ACTIVE
from issuary._cloud.local_home import MAX_JOBS, LocalHome
from issuary._local.db import Database, JobFilter
from issuary.errors import CloudError, MissingExtraError


def require_extra(feature: str = "The local cloud") -> None:
    if not all(map(find_spec, ("psutil", "starlette", "uvicorn", "sh_scrapy"))):
        raise MissingExtraError(feature, "local")


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_file(home: LocalHome) -> IO[str]:
    """Open the file whose lock gives the right to write to the database."""
    return (home.folder / "lock").open("a")


def users_file(home: LocalHome) -> IO[str]:
    """The file on which each command that uses the cloud holds a shared lock.

    A cloud that was started on demand ends only when it gets the exclusive lock, which holds new commands back.
    """
    return (home.folder / "users").open("a")


@contextmanager
def using_cloud(home: LocalHome, lasting_jobs: int = 0) -> Iterator[None]:
    """Keep a local cloud serving within the block. One that is started here gets `lasting_jobs` extra job slots."""
    home.create()
    started = None
    try:
        with users_file(home) as users:
            fcntl.flock(users, fcntl.LOCK_SH)
            if home.serving_port() is None:
                started = _start(home, MAX_JOBS + lasting_jobs)
            yield
    finally:
        if started:
            with closing(Database(home.database)) as database:
                is_idle = not database.count(JobFilter(states=ACTIVE))
            with suppress(subprocess.TimeoutExpired):
                started.wait(2 if is_idle else 0)


def _start(home: LocalHome, max_jobs: int) -> "subprocess.Popen[bytes]":
    require_extra()
    log = home.folder / "serve.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "issuary._cli", "serve", "--on-demand", "--max-jobs", str(max_jobs)],
            cwd=home.project_root,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    while home.serving_port() is None:
        time.sleep(0.02)
        # If it ends, another command may have won the race to start one.
        if process.poll() is not None and home.serving_port() is None:
            with lock_file(home) as lock:
                if try_lock(lock):
                    raise CloudError(f"The local cloud did not start:\n{log.read_text().strip()}")
    return process
