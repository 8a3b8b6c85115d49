"""Kinds of files that often hold records but are not read, so that a message can name the kind and the remedy."""

import re
from typing import NamedTuple

from issuary._formats.kinds import format_of

_UNPACK = "Unpack it, and give the files in it"
_SAVE_AS_XLSX = "Save it as .xlsx, without a password"
_EXPORT = "Export its records as JSON lines, CSV or Parquet"


class _ForeignKind(NamedTuple):
    """A kind of file, and how its name or its first bytes give it away."""

    description: str
    remedy: str
    extensions: str
    opening: bytes
    syntax: str = ""
    """The syntax as which such a file is read after all, if its name or the user says so."""


# The first that matches counts, and a workbook is a zip archive too.
_KINDS = [
    _ForeignKind("a binary Excel workbook", _SAVE_AS_XLSX, "xlsb", rb"PK\x03\x04.*xl/workbook\.bin"),
    _ForeignKind("an Excel workbook", "", "xls[xm]", rb"PK\x03\x04.*xl/(workbook|worksheets/|_rels/|styles)", "xlsx"),
    _ForeignKind(
        "an old or locked Office file",
        _SAVE_AS_XLSX,
        "xl[st]",
        rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    ),
    _ForeignKind("an OpenDocument workbook", _SAVE_AS_XLSX, "ods", rb"PK\x03\x04.*opendocument\.spreadsheet"),
    _ForeignKind("a zip archive", _UNPACK, "zip", rb"PK(\x03\x04|\x05\x06|\x07\x08)"),
    _ForeignKind("a tar archive", _UNPACK, "tar|tgz|tbz2?|txz|tzst", rb".{257}ustar(\x0000|  \x00)"),
    _ForeignKind("a 7z archive", _UNPACK, "7z", rb"7z\xbc\xaf\x27\x1c"),
    _ForeignKind("a RAR archive", _UNPACK, "rar", rb"Rar!\x1a\x07"),
    _ForeignKind("packed with LZ4", "Unpack it, or pack it with gzip or zstd", "lz4", rb"\x04\x22\x4d\x18"),
    _ForeignKind("a web page (HTML)", _EXPORT, "html?", rb"(\xef\xbb\xbf)?\s*<(?i:!doctype html|html[\s>])"),
    _ForeignKind("XML", "", "xml", rb"(\xef\xbb\xbf)?\s*<(\?xml\s|!--|[A-Za-z][\w:.-]*(\s[^<>]*)?>\s*<)", "xml"),
    _ForeignKind("an SQLite database", _EXPORT, "sqlite3?", rb"SQLite format 3\x00"),
    _ForeignKind("a DuckDB database", _EXPORT, "duckdb|ddb", rb".{8}DUCK..\x00{6}"),
    _ForeignKind("a Python pickle", _EXPORT, "pickle|pkl", rb"\x80([\x04\x05]\x95|[\x02\x03][}\]])"),
    _ForeignKind("an Avro file", _EXPORT, "avro", rb"Obj\x01"),
    _ForeignKind("an Arrow (Feather) file", _EXPORT, "arrow|feather", rb"ARROW1\x00"),
    _ForeignKind("a PDF document", _EXPORT, "pdf", rb"%PDF-\d"),
]
_OPENINGS = [(kind, re.compile(kind.opening, re.DOTALL)) for kind in _KINDS]
_PLAIN_TEXT = "txt|tab|dat|psv"
_OTHER_EXTENSIONS = (
    "db3?|mdb|accdb|dbf|sql|pq|parq|orc|ipc|h5|hdf5|bson|msgpack|marshal|geojson|ya?ml|toml|docx?|"
    "gz|gzip|zstd?|bz2|xz|snappy"
)
_RECORD_LINE = re.compile(rb'\n\{".*\}\r?\n')


def foreign_content(opening: bytes, syntax: str) -> str | None:
    """Why a file that starts with these bytes, once unpacked, is not read. None if it is of no kind named here."""
    kind = next((kind for kind, pattern in _OPENINGS if pattern.match(opening)), None)
    # A workbook's parts can come in any order, and its first may be too large for the others to show.
    if kind and (kind.syntax == syntax or (syntax == "xlsx" and kind.extensions == "zip")):
        return None
    # Markup above JSON lines is one bad line, not the kind of the file.
    if kind is None or (opening.startswith(b"<") and not opening.startswith(b"<?") and _RECORD_LINE.search(opening)):
        return None
    return _refusal(kind)


def foreign_name(name: str) -> str | None:
    """Why a file of this name is not read. None if its name tells nothing."""
    for kind in _KINDS:
        if _ends_in(name, kind.extensions):
            return _refusal(kind)
    if _ends_in(name, _PLAIN_TEXT):
        return "its name tells no format. If it is a table or JSON, say which with --input-format (input_format)"
    return None


def names_foreign_file(name: str) -> bool:
    """Whether a name is that of a file in none of our formats. A dot alone tells nothing, as in `shop.example`."""
    return not format_of(name) and bool(foreign_name(name) or _ends_in(name, _OTHER_EXTENSIONS))


def _ends_in(name: str, extensions: str) -> bool:
    return bool(re.search(rf"\.({extensions})(\.(gz|zst|bz2|xz))?$", name, re.IGNORECASE))


def _refusal(kind: _ForeignKind) -> str:
    if kind.syntax:
        return f"it is {kind.description}, but is not named so. Give --input-format {kind.syntax} (input_format)"
    return f"it is {kind.description}, which is not read. {kind.remedy}"
