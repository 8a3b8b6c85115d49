"""The owner's handle on one worker process: it sends the tasks, and turns the replies into futures."""

import itertools
import logging
import mmap
import os
import pickle
import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from issuary._engine.blocks.starting import WorkerProcess, start_failure
from issuary._engine.blocks.worker import NO_REPLY, WorkerCall, Workspace, shared_parts
from issuary.errors import WorkerError

_HANG_UP_SECS = 1
"""How long a stop waits for the connection to close. A process that a hook has forked can keep it open."""


class Worker:
    """A worker as its owner sees it. Two threads pass the messages, so that neither waits for the other to read."""

    def __init__(self, process: WorkerProcess) -> None:
        self.process = process
        self._generation, self.buffers = shared_parts(process.memory)
        self.free_buffers = list(range(len(self.buffers)))
        self._numbers = itertools.count()
        self._awaited: dict[int, Future[Any]] = {}
        self._outgoing: queue.SimpleQueue[WorkerCall | None] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send, name="issuary-pool", daemon=True)
        self._receiver = threading.Thread(target=self._receive, name="issuary-pool", daemon=True)
        self._has_ended = False

    def start_talking(self) -> None:
        """Start the threads that pass the messages. Call it after the last fork, so that none of them is forked."""
        self._receiver.start()
        self._sender.start()

    @property
    def load(self) -> int:
        """How many of its tasks have no reply yet."""
        return len(self._awaited)

    def submit(self, call: Callable[[Workspace], Any], is_parsing: bool = False) -> Future[Any]:
        """Have the worker make a call. One that `is_parsing` comes after all others, and `drop_parsing` cancels it."""
        future: Future[Any] = Future()
        self._awaited[number := next(self._numbers)] = future
        self._outgoing.put(WorkerCall(number, call, self._generation[0] if is_parsing else None))
        if self._has_ended:
            self._fail_all()
        return future

    def tell(self, call: Callable[[Workspace], Any]) -> None:
        """Have the worker make a call, and send no reply. This takes no lock, so a finalizer may use it."""
        self._outgoing.put(WorkerCall(NO_REPLY, call, None))

    def drop_parsing(self) -> None:
        """Cancel the parsing tasks so far. A running hook is interrupted, as no stop or commit may wait for it."""
        self._generation[0] += 1
        with suppress(ProcessLookupError):
            os.kill(self.process.pid, signal.SIGUSR1)

    def stop(self) -> None:
        """Kill the process and close its descriptors. Tasks that have no reply yet fail with `WorkerError`."""
        self._outgoing.put(None)
        self.process.kill()
        if self._sender.ident is None:
            self.process.connection.close()
        else:
            self._sender.join(_HANG_UP_SECS)
        # A mapped file keeps a descriptor open. A thread may still be writing lines to it, so it is replaced rather
        # than closed, and goes with its last user.
        self.process.memory = mmap.mmap(-1, len(self.process.memory))
        self._generation, self.buffers = shared_parts(self.process.memory)

    def _send(self) -> None:
        while task := self._outgoing.get():
            with suppress(OSError):  # If the worker is gone, the other thread finds that out.
                self.process.connection.send_bytes(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
        self._receiver.join()
        self.process.connection.close()

    def _receive(self) -> None:
        try:
            while True:
                message = self.process.connection.recv()
                if isinstance(message, logging.LogRecord):
                    logging.getLogger(message.name).handle(message)
                else:
                    self._resolve(*message)
        except (EOFError, OSError):
            pass
        finally:
            self._has_ended = True
            self._fail_all()

    def _resolve(self, number: int, result: Any, error: BaseException | None) -> None:
        future = self._awaited.pop(number)
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def _fail_all(self) -> None:
        with suppress(KeyError):
            while True:
                self._awaited.popitem()[1].set_exception(self._failure())

    def _failure(self) -> WorkerError:
        if self.process.has_failed_to_start():
            return start_failure("it has written the cause to standard error")
        return WorkerError(
            f"Worker process {self.process.pid} ended unexpectedly, perhaps for lack of memory. "
            "Nothing is lost: start again, with fewer workers if it recurs."
        )
