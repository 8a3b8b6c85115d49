"""The two ways to start a worker process: by forking the owner, or by spawning a fresh interpreter.

A fork is ready at once, and only a fork can run hooks, because a class defined in a Scrapy Cloud script cannot be
pickled. But in someone else's program, another thread may hold a lock at that moment, on which the fork would hang.
"""

import gc
import logging
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import BinaryIO, NamedTuple, NoReturn, Protocol

from issuary import _clock
from issuary._engine.blocks.allocator import limit_arenas
from issuary._engine.blocks.worker import WORKER_SIGNALS, ParseBlock, serve, shared_bytes
from issuary._formats import unreadable
from issuary._limits import Limits, limits
from issuary.errors import WorkerError

logger = logging.getLogger("issuary")

# Not `-m`, because the owner's `sys.path` is needed to find this module. Imports leave no garbage worth collecting.
_PROGRAM = f"import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; from {__name__} import main; main()"
_EXIT_SECS = 1
"""How long an interpreter may take from hanging up to exiting."""


class WorkerProcess(Protocol):
    """A worker process that has been started, though it may not be ready yet. Tasks wait in its connection."""

    pid: int
    connection: Connection
    memory: mmap.mmap
    """Shared between the process and its owner."""

    def kill(self) -> None:
        """End the process at once, and wait until it is gone."""

    def has_failed_to_start(self) -> bool:
        """Whether the process, which has hung up, did so before it could take any task."""


class Forked:
    """A worker process that is a copy of its owner."""

    def __init__(self, parser: ParseBlock, runs_hooks: bool, of_siblings: list[Connection]) -> None:
        """`of_siblings` are the owner's connections to its other workers, which the copy must not keep open."""
        self.memory = mmap.mmap(-1, shared_bytes())
        self.connection, far_end = Pipe()
        owner = os.getpid()
        sys.stdout.flush()
        with far_end, _worker_signals_blocked():
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                # Python warns of other threads. The child needs none of them, nor any lock that they may hold.
                self.pid = os.fork()
            if not self.pid:
                for connection in (*of_siblings, self.connection):
                    connection.close()
                serve(far_end, parser, self.memory, owner, runs_hooks)

    def kill(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def has_failed_to_start(self) -> bool:
        return False


class Spawned:
    """A worker process that is a fresh interpreter. It imports nothing of the user's program, so it runs no hooks.

    It is no `multiprocessing.WorkerProcess`, which imports `__main__`, and which a daemonic process may not start.
    """

    def __init__(self, parser: ParseBlock) -> None:
        self.connection, far_end = Pipe()
        try:
            with far_end, _nameless_file() as file, _worker_signals_blocked():
                file.truncate(shared_bytes())
                self.memory = mmap.mmap(file.fileno(), 0)
                self.connection.send(_Inheritance.of_this_process(parser))
                descriptors = (far_end.fileno(), file.fileno())
                paths = [path for path in sys.path if isinstance(path, str)]
                self._child = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM, *map(str, descriptors), *paths],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                )
        except OSError as error:
            self.connection.close()
            raise start_failure(str(error)) from error
        self.pid = self._child.pid

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def has_failed_to_start(self) -> bool:
        try:
            return self._child.wait(_EXIT_SECS) > 0  # Once it serves, it ends only with status 0 or by a signal.
        except subprocess.TimeoutExpired:
            return False


def can_spawn() -> bool:
    """Whether `sys.executable` is Python. In a frozen application, or under uWSGI, it is the host program itself."""
    name = os.path.basename(sys.executable or "")
    return name.lower().startswith("python") and not getattr(sys, "frozen", False)


def start_failure(cause: str) -> WorkerError:
    """The error for a fresh interpreter that did not get as far as taking tasks."""
    return WorkerError(
        f"A worker process could not be started with {sys.executable} ({cause}). "
        "Nothing is lost: put that right, or start again with one worker."
    )


@contextmanager
def _worker_signals_blocked() -> Iterator[None]:
    """Block a worker's signals on this thread. A child inherits that, and so survives a Ctrl-C while it starts."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, WORKER_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _nameless_file() -> BinaryIO:
    """Open a file that is gone once it is closed. On Linux it lives in memory."""
    with suppress(AttributeError, OSError):
        return open(os.memfd_create("issuary-worker"), "r+b")
    return tempfile.TemporaryFile()


class _Inheritance(NamedTuple):
    """What a fork has from its owner anyway, and a fresh interpreter must be sent to give the same results."""

    owner: int
    parser: ParseBlock
    limits: Limits
    clock_offset: float
    unreadable_mark: bytes
    """Each process draws its own. The owner must recognise the stand-ins of the files that a worker reads."""
    log_level: int
    recursion_limit: int
    most_int_digits: int

    @classmethod
    def of_this_process(cls, parser: ParseBlock) -> "_Inheritance":
        return cls(
            owner=os.getpid(),
            parser=parser,
            limits=limits,
            clock_offset=_clock.offset,
            unreadable_mark=unreadable._MARK,
            log_level=logger.getEffectiveLevel(),
            recursion_limit=sys.getrecursionlimit(),
            most_int_digits=sys.get_int_max_str_digits(),
        )

    def adopt(self) -> None:
        """Give this process the owner's values."""
        for name in Limits.__slots__:
            setattr(limits, name, getattr(self.limits, name))
        _clock.offset = self.clock_offset
        unreadable._MARK = self.unreadable_mark
        logger.setLevel(self.log_level)
        sys.setrecursionlimit(self.recursion_limit)
        sys.set_int_max_str_digits(self.most_int_digits)


class _LogForwarder(logging.Handler):
    """Sends a spawned worker's log records to the owner, whose handlers decide what is shown."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        as_text = {"msg": self.format(record), "args": None, "exc_info": None, "exc_text": None}
        self._connection.send(logging.makeLogRecord(vars(record) | as_text))


def main() -> NoReturn:
    """The program of a spawned worker. Its arguments are the descriptors of its connection and its shared memory."""
    connection, memory = Connection(int(sys.argv[1])), mmap.mmap(int(sys.argv[2]), 0)
    inheritance: _Inheritance = connection.recv()
    inheritance.adopt()
    logger.addHandler(_LogForwarder(connection))
    limit_arenas()
    gc.freeze()
    gc.enable()
    serve(connection, inheritance.parser, memory, inheritance.owner, runs_hooks=False)
