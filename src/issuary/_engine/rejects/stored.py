"""The stored form of rejected records."""

import base64
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from issuary._disk_errors import disk_errors
from issuary._formats.records import encode_line
from issuary._state.head import Head
from issuary._state.layout import REJECTED, Layout
from issuary._storage import Stores
from issuary._storage.local import read_chunks
from issuary.errors import MissingFileError, StateError

_LONGEST_SHOWN = 300
_VARYING_PARTS = re.compile(r"""(?<!field )(?<!KeyError: )(?<!attribute )'[^']*'(?!\w)|"[^"]*"|\b\d+\b(?<!UTF-8)""")


class Rejected(msgspec.Struct, omit_defaults=True):
    """One line of a file of rejected records."""

    input: str | None
    line: int | None
    reason: str
    piece: int | None = None
    source: str | None = None
    unreadable: bool = False
    """Whether it never became a line of JSON, so that no fix of the stage can make it pass."""
    original: str | None = None
    original_base64: str | None = None
    digest: str | None = None
    """A hash in place of the original, which is then to be found in its input."""
    gzip_part: str | None = None
    """An entry with this only continues the one before, whose original is too large for a line."""
    round: int = 1
    """The number of the next round to end when the record was read, if the policy needs to know that."""

    def as_line(self) -> bytes:
        return encode_line(self)

    def lines_with(self, original: bytes, original_file: str) -> Iterator[bytes]:
        original = original.removesuffix(b"\n")
        try:
            self.original = original.decode()
        except UnicodeDecodeError:
            self.original_base64 = base64.b64encode(original).decode()
        yield self.as_line()
        if original_file:
            with disk_errors("read", original_file):
                for chunk in read_chunks(original_file):
                    yield Rejected(self.input, self.line, "", gzip_part=base64.b64encode(chunk).decode()).as_line()
                os.unlink(original_file)

    def without_content(self, original: bytes, reason: str) -> bytes:
        """Return its line for a place where nothing may quote the record."""
        bare = replace(self, reason=reason, original=None, original_base64=None, digest=digest_of_original(original))
        return bare.as_line()

    def content(self) -> bytes | None:
        if self.original_base64:
            return base64.b64decode(self.original_base64)
        return None if self.original is None else self.original.encode(errors="surrogatepass")


def digest_of_original(original: bytes) -> str:
    return xxh3_64_hexdigest(original.removesuffix(b"\n"))


def rejected_files(layout: Layout) -> list[str]:
    """Return the paths of a stage's files of rejected records, oldest first."""
    return [entry.path for entry in layout.store.list_folder(layout.path(REJECTED)).files if entry.path.endswith(".jl")]


def state_home() -> str:
    """Where this machine keeps what has no place in a stage's state."""
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "issuary")


def whole_copy_of(head: Head, path: str) -> str:
    """Where this machine keeps a file of rejected records whose stored form lacks their content."""
    return os.path.join(state_home(), head.identity, REJECTED, os.path.basename(path))


def read_rejected(layout: Layout, head: Head, path: str) -> Iterator[Rejected]:
    """Nothing if the file has gone."""
    return rejected_in(layout.store, whole if os.path.exists(whole := whole_copy_of(head, path)) else path)


def rejected_in(store: Stores, path: str) -> Iterator[Rejected]:
    try:
        with io.BufferedReader(store.open(path)) as lines:
            yield from (msgspec.convert(json.loads(line), Rejected) for line in lines if line.strip())
    except MissingFileError:
        return
    except ValueError as error:
        raise StateError(f"{path} is damaged ({error}). Mend that line, or delete the file.") from None


@dataclass
class Group:
    """The rejected records that share a reason, with a few as examples."""

    reason: str
    count: int = 0
    samples: list[dict[str, object]] = field(default_factory=list)


def grouped(entries: Iterable[Rejected], samples: int) -> list[Group]:
    """Group rejects by reason, apart from the numbers and values in it. The largest group comes first."""
    groups: dict[str, Group] = {}
    for entry in entries:
        if not entry.gzip_part:
            reason = entry.reason[:_LONGEST_SHOWN]
            kind = _VARYING_PARTS.sub("…", reason)
            group = groups.setdefault(kind, Group(reason))
            group.count, group.reason = group.count + 1, reason if reason == group.reason else kind
            if len(group.samples) < samples:
                shown = (entry.content() or b"")[:_LONGEST_SHOWN].decode(errors="replace")
                group.samples.append({"input": entry.input, "line": entry.line, "reason": reason, "original": shown})
    return sorted(groups.values(), key=lambda group: -group.count)
