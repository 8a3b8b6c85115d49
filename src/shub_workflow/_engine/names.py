"""The names of batch files."""

import os
import re
from datetime import UTC, datetime, timedelta

from xxhash import xxh3_64_hexdigest

from shub_workflow import _clock
from shub_workflow._engine.ids import to_utf8

TIMESTAMP_FORMAT = "%Y%m%dT%H%M%S.%f"

_UNSAFE = re.compile(r'^\.|\.\.|[/\\<>:"|?*\x00-\x1f\x7f\ud800-\udfff]')
_MAX_PART_BYTES = 70
_TIMESTAMP = re.compile(r"(?:^|_)(\d{8}T\d{6})")
_BATCH_NAME = re.compile(r"(?:^|_)\d{8}T\d{6}\.\d{6}(-\d+)?\.[a-z.]+$")
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w*)*$")


def safe_part(text: str) -> str:
    """Text from a record or a user, as a part of a file name that stays in its folder and is not hidden."""
    safe = _UNSAFE.sub("-", text)
    if len(safe.encode()) <= _MAX_PART_BYTES:
        return safe
    return f"{safe.encode()[: _MAX_PART_BYTES - 17].decode(errors='ignore')}-{xxh3_64_hexdigest(to_utf8(text))}"


def could_break_a_path(text: str) -> bool:
    return bool(re.search(r"\.\.|[/\0\ud800-\udfff]", text)) or len(text.encode()) > 2 * _MAX_PART_BYTES


class BatchNamer:
    """Names that sort in the order in which their batches were sealed, even within one tick of the clock."""

    def __init__(self) -> None:
        self._latest = datetime.min.replace(tzinfo=UTC)

    def next_time(self) -> datetime:
        self._latest = max(datetime.fromtimestamp(_clock.now(), UTC), self._latest + timedelta(microseconds=1))
        return self._latest

    def name(self, before: tuple[str | None, ...], input_slot: str | None, extension: str) -> str:
        parts = (*before, format(self.next_time(), TIMESTAMP_FORMAT), input_slot)
        return "_".join(safe_part(str(part)) for part in parts if part not in (None, "")) + f".{extension}"


def is_batch_name(path: str) -> bool:
    return bool(_BATCH_NAME.search(os.path.basename(path)))


def time_in_name(path: str) -> float | None:
    for match in _TIMESTAMP.finditer(os.path.basename(path)):
        try:
            return datetime.strptime(match[1], "%Y%m%dT%H%M%S").replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return None


def numbered(path: str, number: int) -> str:
    """`a.jl.gz`, `a-2.jl.gz`, `a-3.jl.gz` and so on."""
    if number == 1:
        return path
    folder, name = os.path.split(path)
    return os.path.join(folder, _EXTENSIONS.sub(lambda extensions: f"-{number}{extensions[0]}", name, count=1))
