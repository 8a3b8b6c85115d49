"""Instances as processes under the workers of a Dask cluster. The pipeline's code travels with each."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from issuary._pipeline.events import Event
from issuary._pipeline.launcher import Log, Process, Running
from issuary._pipeline.plan import Instance
from issuary.errors import ConfigurationError, MissingExtraError

try:
    import distributed
except ImportError:
    raise MissingExtraError("Dask", "dask") from None

MAX_CODE_BYTES = 20 << 20


def code_under(root: Path) -> dict[str, bytes]:
    """The Python files and `scrapy.cfg`, but none of hidden folders or virtual environments."""
    code: dict[str, bytes] = {}
    size = 0
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [
            name for name in subfolders if name[0] != "." and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        for path in (Path(folder, name) for name in names if name.endswith(".py") or name == "scrapy.cfg"):
            size += path.stat().st_size
            if size > MAX_CODE_BYTES:
                raise ConfigurationError(
                    f"{root} has over {MAX_CODE_BYTES >> 20} MB of code. Give the pipeline its own folder."
                )
            code[str(path.relative_to(root))] = path.read_bytes()
    return code


def _run_on_worker(name: str, code: dict[str, bytes], script: str, argv: list[str]) -> int:
    worker = distributed.get_worker()
    distributed.secede()  # It only watches a process, so it needs none of the worker's threads.

    def is_wanted() -> bool:
        task = worker.state.tasks.get(name)
        return task is not None and task.state != "cancelled" and worker.status.name in ("running", "paused")

    with tempfile.TemporaryDirectory(dir=worker.local_directory) as root:
        for path, content in code.items():
            Path(root, path).parent.mkdir(parents=True, exist_ok=True)
            Path(root, path).write_bytes(content)
        worker.log_event(name, f"runs on {worker.address}")
        process = Process(Path(root), script, argv, lambda line: worker.log_event(name, line))
        stop = distributed.Event(name)
        while process.poll() is None and is_wanted() and not stop.wait(0.2):
            pass
        process.stop()
        while (status := process.poll()) is None:
            time.sleep(0.05)
    return status


class _DaskTask:
    """An instance as a task of the cluster."""

    def __init__(self, client: distributed.Client, future: "distributed.Future[int]", log: Log) -> None:
        self._client, self._future, self._log = client, future, log
        self._stop = distributed.Event(future.key, client)

    def poll(self) -> int | None:
        if not self._future.done():
            return None
        try:
            status = self._future.result(timeout=1)
        except TimeoutError:
            return None  # Its worker was lost just now, so it runs again.
        except Exception as error:
            self._log(Event(f"{type(error).__name__}: {error}", logging.ERROR).as_line())
            status = 1
        if self._client.status == "running":
            self._client.unsubscribe_topic(self._future.key)
            self._stop.clear()
        return status

    def stop(self) -> None:
        self._stop.set()

    def kill(self) -> None:
        self._future.cancel()


class DaskLauncher:
    """Starts instances as tasks of a Dask cluster.

    When a worker is lost, the scheduler runs its tasks on another, where each stage claims its state anew.
    """

    def __init__(self, client: distributed.Client, root: Path) -> None:
        self.run_name = os.urandom(6).hex()
        self._client = client
        self._code = code_under(root)
        self._starts = count()

    def start(self, instance: Instance, argv: list[str], log: Log) -> Running:
        client = self._client
        name = f"issuary-{instance.name}-{os.urandom(8).hex()}"
        if os.path.normpath(instance.script) not in self._code:
            raise ConfigurationError(
                f"{instance.script} cannot be sent to Dask. Put it in the pipeline's folder, as a .py file."
            )
        workers = sorted(client.nthreads())
        preferred = (
            {"workers": workers[next(self._starts) % len(workers)], "allow_other_workers": True} if workers else {}
        )
        client.subscribe_topic(name, lambda event: log(event[1]))
        future = client.submit(_run_on_worker, name, self._code, instance.script, argv, key=name, **preferred)
        return _DaskTask(client, future, log)


@contextmanager
def dask_launcher(address: str, root: Path) -> Iterator[DaskLauncher]:
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
    with client:
        yield DaskLauncher(client, root)
