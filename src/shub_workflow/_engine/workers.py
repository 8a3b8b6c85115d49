"""Processes that read blocks on the other cores. They never write state.

They are forked, because a class defined in a Scrapy Cloud script cannot be pickled. A block and all that is said
about it travel through shared memory. A pipe only says when, so that neither side waits for the other to read.
"""

import gc
import mmap
import os
import pickle
import select
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, Protocol, cast

import numpy as np

from shub_workflow._engine.block import Block, Order, Origin, Selection, Survey
from shub_workflow._engine.scan import FieldScanner
from shub_workflow._formats.lines import MAX_BLOCK_BYTES
from shub_workflow._formats.spans import Mask
from shub_workflow._signals import STOP_SIGNALS, stop_request
from shub_workflow._storage.store import Chunk
from shub_workflow.errors import WorkerError

Scanner = Callable[[bytes, Origin], Block]

MAX_DEFAULT_WORKERS = 8
TRAYS_PER_WORKER = 4
_TRAY_BYTES = 3 * MAX_BLOCK_BYTES // 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""More than a block makes, as those all die with it. Not for hooks, whose cycles can hold any amount of memory."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Job(Protocol):
    """One block, wherever it is. `survey` comes first, `select` may be repeated, and `close` can come at any point."""

    def survey(self) -> Survey: ...

    def select(self, is_new: Mask, order: Order) -> None: ...

    def selected(self) -> Selection:
        """Valid until `close`."""

    def close(self) -> None: ...


class LocalJob:
    """Does its work only when asked for the result."""

    def __init__(self, read: Callable[[], Block]) -> None:
        self._read = read

    @cached_property
    def _block(self) -> Block:
        return self._read()

    def survey(self) -> Survey:
        return self._block.survey

    def select(self, is_new: Mask, order: Order) -> None:
        self._selected = self._block.select(is_new, order)

    def selected(self) -> Selection:
        return self._selected

    def close(self) -> None:
        pass


class _Worker:
    def __init__(self, scanner: Scanner, siblings: list["_Worker"]) -> None:
        memory = memoryview(mmap.mmap(-1, TRAYS_PER_WORKER * _TRAY_BYTES))
        self.trays = [memory[n * _TRAY_BYTES : (n + 1) * _TRAY_BYTES] for n in range(TRAYS_PER_WORKER)]
        self.free_trays = list(range(TRAYS_PER_WORKER))
        self.connection, far_end = Pipe()
        self._has_reply = _readiness(self.connection)
        self._awaited: set[int] = set()
        self._replies: dict[int, Any] = {}
        sys.stdout.flush()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            # Python warns of other threads. Ours are idle whenever a pool starts, and the child needs none of them.
            self.pid = os.fork()
        if not self.pid:
            for worker in (*siblings, self):
                worker.connection.close()
            _serve(far_end, self.trays, scanner)
        far_end.close()

    def ask(self, tray: int, payload: Chunk, request: Origin | Order) -> None:
        """For the survey of a block from this origin, or for the selection that the order describes."""
        self.trays[tray][: len(payload)] = payload
        self._awaited.add(tray)
        with suppress(OSError):  # If the worker is gone, the wait for its reply says so.
            _send(self.connection, self.trays, tray, len(payload), request)

    def reply(self, tray: int) -> Any:
        while tray in self._awaited:
            # Hooks can take any time, and a stop must not wait for them.
            while not self._has_reply(100):
                stop_request.check()
            try:
                answered, _, reply = _receive(self.connection, self.trays)
            except (EOFError, OSError):
                raise WorkerError(
                    f"Worker process {self.pid} ended unexpectedly, perhaps for lack of memory. "
                    "Nothing is lost: start again, with fewer workers if it recurs."
                ) from None
            self._replies[answered] = reply
            self._awaited.remove(answered)
        return self._replies.pop(tray, None)

    def stop(self) -> None:
        self.connection.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


class _RemoteJob:
    def __init__(self, worker: _Worker, data: Chunk, origin: Origin) -> None:
        self._worker = worker
        self._tray = worker.free_trays.pop()
        self._survey: Survey | None = None
        worker.ask(self._tray, data, origin)

    def survey(self) -> Survey:
        self._survey = self._survey or cast(Survey, self._reply())
        return self._survey

    def select(self, is_new: Mask, order: Order) -> None:
        self._worker.reply(self._tray)
        self._worker.ask(self._tray, is_new.tobytes(), order)

    def selected(self) -> Selection:
        selection: Selection = self._reply()
        return selection._replace(lines=selection.lines or self._worker.trays[self._tray][: selection.offsets[-1]])

    def close(self) -> None:
        self._worker.reply(self._tray)
        self._worker.free_trays.append(self._tray)

    def _reply(self) -> Any:
        reply = self._worker.reply(self._tray)
        if isinstance(reply, BaseException):
            raise reply
        return reply


class Workers:
    def __init__(self, count: int, scanner: Scanner) -> None:
        self._workers: list[_Worker] = []
        with stop_request.shield():
            for _ in range(count):
                self._workers.append(_Worker(scanner, self._workers))

    def __len__(self) -> int:
        return len(self._workers)

    def submit(self, data: Chunk, origin: Origin) -> Job | None:
        """None if no worker has room for the block."""
        ready = [worker for worker in self._workers if worker.free_trays]
        if not ready or len(data) + len(pickle.dumps(origin)) > _TRAY_BYTES:
            return None
        return _RemoteJob(max(ready, key=lambda worker: len(worker.free_trays)), data, origin)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()


def _send(connection: Connection, trays: list[memoryview], tray: int, used: int, message: object) -> None:
    """The message follows the bytes that are in the tray already, if there is room."""
    pickled, room = pickle.dumps(message, pickle.HIGHEST_PROTOCOL), trays[tray][used:]
    if len(pickled) <= len(room):
        room[: len(pickled)], pickled = pickled, b""
    connection.send_bytes(pickle.dumps((tray, used, pickled)))


def _receive(connection: Connection, trays: list[memoryview]) -> tuple[int, int, Any]:
    tray, used, pickled = connection.recv()
    return tray, used, pickle.loads(pickled or trays[tray][used:])


def _readiness(connection: Connection) -> Callable[[int], object]:
    """As `Connection.poll`, in milliseconds, without building a selector for each call."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return poller.poll


def _serve(connection: Connection, trays: list[memoryview], scanner: Scanner) -> NoReturn:
    """A worker's whole life. It ends when the pipe does, so it never outlives a killed owner."""
    blocks: dict[int, Block] = {}

    def answer(tray: int, size: int, request: Origin | Order) -> Survey | Selection:
        room = trays[tray]
        if isinstance(request, Origin):
            blocks.pop(tray, None)
            blocks[tray] = scanner(bytes(room[:size]), request)
            return blocks[tray].survey
        selection = blocks[tray].select(np.frombuffer(room[:size], bool).copy(), request, room)
        return selection._replace(lines=b"" if len(selection.lines) <= len(room) else bytes(selection.lines))

    try:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        gc.freeze()  # A collection would copy every page that is shared with the owner.
        if isinstance(scanner, FieldScanner):
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        has_request = _readiness(connection)
        requests: list[tuple[int, int, Any]] = []
        while True:
            while not requests or has_request(0):
                requests.append(_receive(connection, trays))
            # The owner is waiting for a selection, while surveys are work ahead of time.
            request = min(requests, key=lambda request: isinstance(request[2], Origin))
            requests.remove(request)
            try:
                reply: object = answer(*request)
            except BaseException as error:
                reply = _portable(error)
            sys.stdout.flush()
            in_tray = int(reply.offsets[-1]) if isinstance(reply, Selection) and not reply.lines else 0
            _send(connection, trays, request[0], in_tray, reply)
    finally:
        os._exit(0)


def _portable(error: BaseException) -> BaseException:
    trace = "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        return WorkerError(f"A worker failed:\n{trace}")
    copy.add_note(f"In a worker:\n{trace}")
    return copy
