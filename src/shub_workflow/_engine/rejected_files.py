"""The stored form of rejected records."""

import base64
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from xxhash import xxh3_64_hexdigest

from shub_workflow._disk_errors import disk_errors
from shub_workflow._engine.layout import REJECTED, Layout
from shub_workflow._formats.records import encode_line
from shub_workflow._storage.local import read_chunks
from shub_workflow.errors import MissingFileError, StateError

_LONGEST_SHOWN = 300
_VARYING_PARTS = re.compile(r"""(?<!field )(?<!KeyError: )(?<!attribute )'[^']*'(?!\w)|"[^"]*"|\b\d+\b(?<!UTF-8)""")


class Rejected(msgspec.Struct, omit_defaults=True):
    input: str | None
    line: int | None
    reason: str
    piece: int | None = None
    source: str | None = None
    unreadable: bool = False
    """It never became a line of JSON, so no fix of the stage can make it pass."""
    original: str | None = None
    original_base64: str | None = None
    digest: str | None = None
    """In place of the original, which is then to be found in its input."""
    gzip_part: str | None = None
    """An entry with this only continues the one before, whose original is too large for a line."""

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

    def lines_without(self, original: bytes) -> Iterator[bytes]:
        self.digest = digest_of(original)
        yield self.as_line()

    def content(self) -> bytes | None:
        if self.original_base64:
            return base64.b64decode(self.original_base64)
        return None if self.original is None else self.original.encode(errors="surrogatepass")


def digest_of(original: bytes) -> str:
    return xxh3_64_hexdigest(original.removesuffix(b"\n"))


def rejected_files(layout: Layout) -> list[str]:
    """Oldest first."""
    return [entry.path for entry in layout.store.list_folder(layout.path(REJECTED)).files if entry.path.endswith(".jl")]


def read_rejected(layout: Layout, path: str) -> Iterator[Rejected]:
    """Nothing if the file has gone."""
    try:
        with io.BufferedReader(layout.store.open(path)) as lines:
            yield from (msgspec.convert(json.loads(line), Rejected) for line in lines if line.strip())
    except MissingFileError:
        return
    except ValueError as error:
        raise StateError(f"{path} is damaged ({error}). Mend that line, or delete the file.") from None


@dataclass
class Group:
    reason: str
    count: int = 0
    samples: list[dict[str, object]] = field(default_factory=list)


def grouped(entries: Iterable[Rejected], samples: int) -> list[Group]:
    """By reason, apart from the numbers and values in it. The largest group comes first."""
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
