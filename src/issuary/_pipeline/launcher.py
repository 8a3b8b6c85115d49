"""What the supervisor needs from a place where instances run, and this machine as such a place."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from issuary._pipeline.plan import Instance

Log = Callable[[str], None]


class Running(Protocol):
    """One run of an instance."""

    def poll(self) -> int | None:
        """The exit status, once the instance has ended and all its output has been logged. Until then, None."""

    def stop(self) -> None:
        """Ask the instance to close."""

    def kill(self) -> None: ...


class Launcher(Protocol):
    """A place where instances run."""

    run_name: str
    """A name that two launchers share only if one takes over the other's instances."""

    def start(self, instance: Instance, argv: list[str], log: Log) -> Running: ...


class Process:
    """An instance as a child process. It does not get the terminal's Ctrl-C, and stops if this process dies."""

    def __init__(self, root: Path, script: str, argv: list[str], log: Log) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "issuary._pipeline.instance", script, *argv],
            cwd=root,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._log_output, args=(log,), daemon=True)
        self._reader.start()

    def _log_output(self, log: Log) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                log(line.decode(errors="replace").rstrip("\n"))

    def poll(self) -> int | None:
        if (status := self._process.poll()) is not None and self._process.stdin:
            self._process.stdin.close()
            self._reader.join(1)
        return status

    def stop(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)


class LocalLauncher:
    """Starts instances as processes of this machine."""

    def __init__(self, root: Path) -> None:
        self.run_name = os.urandom(6).hex()
        self._root = root

    def start(self, instance: Instance, argv: list[str], log: Log) -> Running:
        return Process(self._root, instance.script, argv, log)
