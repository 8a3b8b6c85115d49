"""The log of `issuary up`: which events matter, and how they are printed."""

import json
import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from issuary import _loggers
from issuary._cli.wording import aligned
from issuary._pipeline.events import Event
from issuary._pipeline.order import Order
from issuary._pipeline.plan import Instance, Pipeline
from issuary._wording import printable

_COUNTS = ("read", "created", "written", "duplicates", "filtered", "rejected", "queued", "crashes")


class UpLog:
    """Prints events as lines of text, or as one JSON object each."""

    def __init__(self, is_json: bool, is_verbose: bool) -> None:
        self._is_json, self._is_verbose = is_json, is_verbose
        self._width = len("up")
        self._is_fed: set[str] = set()
        self._feeds: set[str] = set()
        self._turn = threading.Lock()

    def follow(self, pipeline: Pipeline) -> None:
        order = Order(pipeline.instances)
        self._width = max(self._width, *(len(instance.name) for instance in pipeline.instances))
        self._is_fed = {instance.name for instance in pipeline.instances if order.feeders(instance)}
        self._feeds = {feeder.name for instance in pipeline.instances for feeder in order.feeders(instance)}

    def show(self, instance: Instance | None, event: Event, **fields: Any) -> bool:
        """Print an event unless it is routine, and return whether it was printed. Without an instance, it is `up`'s."""
        if instance and not self._is_verbose and self._is_routine(instance, event):
            return False
        self._print(self._as_json(instance, event, fields) if self._is_json else self._as_text(instance, event))
        return True

    def show_totals(self, totals: dict[str, dict[str, int]]) -> None:
        if self._is_json:
            for stage, counts in totals.items():
                message = ", ".join(f"{name} {counts[name]}" for name in _COUNTS)
                self.show(None, Event(message, kind="totals"), stage=stage, **counts)
        elif totals:
            rows = [[stage, *(f"{counts[name]:,}" for name in _COUNTS)] for stage, counts in totals.items()]
            self._print("\n".join(["", *aligned([["stage", *_COUNTS], *rows], range(1, len(_COUNTS) + 1)), ""]))

    def _is_routine(self, instance: Instance, event: Event) -> bool:
        """Whether an event is shown only with `--verbose`. What a script logs by itself never is routine."""
        if event.logger == _loggers.missing_folder.name:
            return instance.name in self._is_fed
        if event.logger == _loggers.published.name:
            return instance.name in self._feeds
        return event.logger == _loggers.routine.name

    def _as_text(self, instance: Instance | None, event: Event) -> str:
        level = "" if event.level == logging.INFO else f"{logging.getLevelName(event.level)} "
        name = instance.name if instance else "up"
        start = f"{datetime.fromtimestamp(event.at):%Y-%m-%d %H:%M:%S} {name:{self._width}}"
        return "\n".join(f"{start} | {printable(line)}" for line in (level + event.message).split("\n"))

    def _as_json(self, instance: Instance | None, event: Event, fields: dict[str, Any]) -> str:
        entry = {
            "time": datetime.fromtimestamp(event.at, UTC).isoformat(timespec="milliseconds"),
            "level": logging.getLevelName(event.level),
            "event": event.kind,
            "stage": instance.stage if instance else None,
            "slot": instance.slot if instance else None,
            "logger": event.logger or None,
            "message": event.message,
        }
        return json.dumps(entry | fields)

    def _print(self, text: str) -> None:
        with self._turn, suppress(BrokenPipeError):
            print(text, flush=True)
