"""The names of batch files."""

import os
import re
from datetime import UTC, datetime, timedelta

from xxhash import xxh3_64_hexdigest

from issuary import _clock
from issuary._formats.kinds import format_of
from issuary._storage.paths import STATE_SUFFIX

TIMESTAMP_FORMAT = "%Y%m%dT%H%M%S.%f"
MANIFEST_PREFIX = "_manifest_"

_UNSAFE = re.compile(r'^\.|\.\.|[/\\<>:"|?*\x00-\x1f\x7f\ud800-\udfff]')
_MAX_PART_BYTES = 70
_TIMESTAMP = re.compile(r"(?:^|_)(\d{8}T\d{6})")
_BATCH_NAME = re.compile(r"(?:^|_)\d{8}T\d{6}\.\d{6}(-\d+)?\.[a-z.]+$")
_MANIFEST_NAME = re.compile(r"_manifest_.*\.(manifest|json)", re.IGNORECASE)
_TEMPORARY = ("tmp", "temp", "part", "partial", "crdownload")
_NOT_FOR_READERS = re.compile(
    rf"^\.|^~\$|^_SUCCESS$|^__metadata__\.json$|(\.({'|'.join(_TEMPORARY)})|~)$", re.IGNORECASE
)
_START_THAT_READERS_SKIP = re.compile(
    r"^[._~](?=(?<=\.)|(?<=~)\$|(?<=_)(manifest_|temporary|_metadata__))", re.IGNORECASE
)
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w*)*$")


def safe_part(text: str) -> str:
    """Make any text safe as a part of a file name: short, not hidden, and unable to leave its folder."""
    safe = _UNSAFE.sub("-", text)
    if len(safe.encode()) <= _MAX_PART_BYTES:
        return safe
    start = safe.encode()[: _MAX_PART_BYTES - 17].decode(errors="ignore")
    return f"{start}-{xxh3_64_hexdigest(text.encode(errors='surrogatepass'))}"


def could_break_a_path(text: str) -> bool:
    """Whether a name made with this text could leave its folder, be too long, or be skipped by readers."""
    is_unsafe = re.search(r"\.\.|[/\0\ud800-\udfff]", text) or readable(text) != text
    return bool(is_unsafe) or len(text.encode()) > 2 * _MAX_PART_BYTES


def is_manifest(path: str) -> bool:
    return bool(_MANIFEST_NAME.fullmatch(os.path.basename(path)))


def manifest_name(time: datetime) -> str:
    """Name a manifest so that no pattern for data files matches it, and readers of whole folders skip it."""
    return f"{MANIFEST_PREFIX}{time:{TIMESTAMP_FORMAT}}.manifest"


def is_for_readers(path: str) -> bool:
    """Whether a file is neither hidden, nor marked as temporary, nor a mere marker or manifest."""
    name = os.path.basename(path)
    return not is_manifest(name) and (not _NOT_FOR_READERS.search(name) or (name[0] == "~" and is_batch_name(name)))


def is_temporary(path: str) -> bool:
    """Whether a file has a temporary name, such as `a.jl.part`, and will hold records once it is renamed."""
    final, extension = os.path.splitext(path)
    return extension[1:].lower() in _TEMPORARY and is_for_readers(final) and bool(format_of(final))


def is_folder_for_readers(path: str) -> bool:
    return not os.path.basename(path).startswith((".", "_temporary")) and not path.endswith(STATE_SUFFIX)


def readable(part: str) -> str:
    """Change the name of a batch or of its folder just enough for readers not to skip it."""
    part = _START_THAT_READERS_SKIP.sub("-", part)
    return part.removesuffix(STATE_SUFFIX) + "-state" if part.endswith(STATE_SUFFIX) else part


class BatchNamer:
    """Gives batches names that sort in the order of sealing, even within one tick of the clock."""

    def __init__(self) -> None:
        self._latest = datetime.min.replace(tzinfo=UTC)

    def next_time(self) -> datetime:
        self._latest = max(datetime.fromtimestamp(_clock.now(), UTC), self._latest + timedelta(microseconds=1))
        return self._latest

    def name(self, before: tuple[str | None, ...], input_slot: str | None, extension: str) -> str:
        parts = (*before, format(self.next_time(), TIMESTAMP_FORMAT), input_slot)
        return readable("_".join(safe_part(str(part)) for part in parts if part not in (None, "")) + f".{extension}")


def is_batch_name(path: str) -> bool:
    return bool(_BATCH_NAME.search(os.path.basename(path)))


def time_in_name(path: str) -> float | None:
    for match in _TIMESTAMP.finditer(os.path.basename(path)):
        try:
            return datetime.fromisoformat(match[1]).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return None


def numbered(path: str, number: int) -> str:
    """The path for a number: `a.jl.gz` for 1, then `a-2.jl.gz`, `a-3.jl.gz` and so on."""
    if number == 1:
        return path
    folder, name = os.path.split(path)
    return os.path.join(folder, _EXTENSIONS.sub(lambda extensions: f"-{number}{extensions[0]}", name, count=1))
