"""What `issuary up` has seen of its instances. It is kept in `.issuary/`, so the page shows it afterwards too."""

import fcntl
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from issuary._cloud.local_home import LocalHome
from issuary._pipeline.events import Event
from issuary._pipeline.plan import Instance, Pipeline
from issuary._storage.local import locked
from issuary.errors import ConfigurationError

_EVENTS_KEPT = 30
_LONGEST_MESSAGE = 4000
_SAVE_SECS = 0.5
_TRIES_TO_LOCK = 10


class Crash(Struct):
    """How an instance ended, when it should not have."""

    at: float
    status: int
    error: str

    @property
    def summary(self) -> str:
        """The error's last line, which in a traceback names the exception."""
        return self.error.strip().rpartition("\n")[2]


class Course(Struct):
    """How one instance has fared under the latest `up`."""

    state: Literal["running", "restarting", "given up", "finished", "finished with faults", "stopped"] = "stopped"
    started_at: float = 0
    crashes: int = 0
    last_crash: Crash | None = None
    events: list[Event] = []


class JournalContent(Struct):
    """The content of the journal's file."""

    courses: dict[str, Course] = {}
    faults: list[str] = []
    """Why `up` did not end well."""


def _file_of(home: LocalHome, pipeline: Pipeline, suffix: str) -> Path:
    return home.folder / f"{pipeline.name}.up.{suffix}"


class UpJournal:
    """Sends each event to the log, and keeps what the page needs. Any thread may add an event."""

    def __init__(self, path: Path, show: Callable[[Instance, Event], bool]) -> None:
        self.stored = JournalContent()
        self._path, self._show = path, show
        self._errors: dict[str, str] = {}
        self._last_output: dict[str, str] = {}
        self._turn = threading.Lock()
        self._has_changed, self._saved_at = True, 0.0

    def _course(self, instance: Instance) -> Course:
        self._has_changed = True
        return self.stored.courses.setdefault(instance.name, Course())

    def add(self, instance: Instance, event: Event) -> None:
        with self._turn:
            kept = replace(event, message=_shortened(event.message))
            if event.level >= logging.ERROR:
                self._errors[instance.name] = kept.message
            elif event.kind == "output":
                self._last_output[instance.name] = kept.message
            if self._show(instance, event):
                course = self._course(instance)
                course.events = [*course.events, kept][-_EVENTS_KEPT:]

    def note_start(self, instance: Instance) -> None:
        with self._turn:
            self._errors[instance.name] = self._last_output[instance.name] = ""
            course = self._course(instance)
            course.state, course.started_at = "running", time.time()

    def note_finish(self, instance: Instance, has_faults: bool) -> None:
        text, level = ("has finished, with faults.", logging.WARNING) if has_faults else ("has finished.", logging.INFO)
        self.add(instance, Event(text, level, "finished"))
        self._course(instance).state = "finished with faults" if has_faults else "finished"

    def note_crash(self, instance: Instance, status: int, is_final: bool) -> Crash:
        with self._turn:
            # `sys.exit("Why")` prints its reason, and logs nothing.
            error = self._errors[instance.name] or (self._last_output[instance.name] if status > 0 else "")
            course = self._course(instance)
            course.state = "given up" if is_final else "restarting"
            course.crashes += 1
            course.last_crash = Crash(time.time(), status, error)
            return course.last_crash

    def save_if_due(self) -> None:
        if self._has_changed and time.monotonic() - self._saved_at > _SAVE_SECS:
            self.save()

    def save(self) -> None:
        """Write the journal's file. A failure is ignored, as a pipeline must not stop for the sake of its page."""
        with self._turn:
            self._has_changed, self._saved_at = False, time.monotonic()
            text = json.dumps(msgspec.to_builtins(self.stored))
        with suppress(OSError):
            draft = self._path.with_suffix(".tmp")
            draft.write_text(text)
            draft.replace(self._path)


def _shortened(message: str) -> str:
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}\n…\n{message[-half:]}"


@contextmanager
def keeping_journal(pipeline: Pipeline, show: Callable[[Instance, Event], bool]) -> Iterator[UpJournal]:
    """Lock the pipeline, and yield its journal.

    Only one `up` at a time may run a pipeline: a second would cancel the first one's jobs when it ends.
    """
    home = LocalHome(pipeline.root, needs_project=False)
    home.create()
    with _file_of(home, pipeline, "lock").open("a") as lock:
        for _ in range(_TRIES_TO_LOCK):  # The page holds the lock for a moment when it looks.
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
        else:
            raise ConfigurationError(f"Another `issuary up` is running {pipeline.name}. Wait for it, or stop it first.")
        journal = UpJournal(_file_of(home, pipeline, "json"), show)
        journal.save()
        try:
            yield journal
        finally:
            journal.save()


def read_journal(home: LocalHome, pipeline: Pipeline) -> tuple[JournalContent, bool]:
    """The journal of the latest `up`, and whether that `up` is still running."""
    stored, is_up = JournalContent(), False
    try:
        with locked(str(_file_of(home, pipeline, "lock")), os.O_RDONLY, fcntl.LOCK_SH | fcntl.LOCK_NB):
            pass
    except OSError as error:
        is_up = isinstance(error, BlockingIOError)
    with suppress(OSError, ValueError):
        stored = msgspec.convert(json.loads(_file_of(home, pipeline, "json").read_bytes()), JournalContent)
    for course in stored.courses.values():
        if not is_up and course.state in ("running", "restarting"):
            course.state = "stopped"
    return stored, is_up
