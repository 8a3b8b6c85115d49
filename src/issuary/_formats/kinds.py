"""What a file's name says about its format."""

import re
from typing import NamedTuple

_SYNTAXES = {
    **dict.fromkeys(("jl", "jsonl", "jsonlines", "ndjson"), "jl"),
    **{name: name for name in ("json", "csv", "tsv", "parquet", "xlsx", "xml")},
}
_EXTENSION = re.compile(rf"\.({'|'.join(_SYNTAXES)})(?:\.(gz|gzip|zst|zstd|bz2|xz))?$", re.IGNORECASE)


class Format(NamedTuple):
    """A kind of file. The extension `jsonl.gz` has the syntax `jl` and the compression `gz`."""

    extension: str
    syntax: str
    compression: str


GZIPPED_LINES = Format("jl.gz", "jl", "gz")


def format_of(name: str) -> Format | None:
    if match := _EXTENSION.search(name):
        return Format(match[0][1:], _SYNTAXES[match[1].lower()], (match[2] or "").lower())
    return None
