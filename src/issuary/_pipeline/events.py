"""What an instance logs, and what happens to it, on the way to the log of `issuary up`."""

import json
import logging
import time
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct, field

_TAG = "\x1eissuary "
"""The text that starts an event which travels as one line, among whatever else a script prints."""

Kind = Literal["log", "output", "page", "waiting", "crashed", "finished", "job", "totals", "unusable", "end"]


class Event(Struct):
    """One entry of a pipeline's log. A traceback is part of its message."""

    message: str
    level: int = logging.INFO
    kind: Kind = "log"
    logger: str = ""
    at: float = field(default_factory=time.time)

    def as_line(self) -> str:
        return _TAG + json.dumps(msgspec.structs.asdict(self))


def events_in(line: str) -> list[Event]:
    """The events in one line of an instance's output. A `print` without a line ending may come before the tag."""
    printed, tag, encoded = line.partition(_TAG)
    with suppress(ValueError):
        if tag:
            event = msgspec.convert(json.loads(encoded), Event)
            return [Event(printed, kind="output"), event] if printed else [event]
    return [Event(line, kind="output")]
