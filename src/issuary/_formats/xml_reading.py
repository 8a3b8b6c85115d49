"""Scrapy's XML feeds as JSON lines. Each element in the root is a record, and every value is text.

Each record is parsed on its own. So a bad one costs no other, and no parser ever sees a declaration of entities.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from issuary._formats.lines import gathered
from issuary._formats.notes import ReadNotes
from issuary._formats.records import encode_line
from issuary._formats.unreadable import MAX_RECORD_BYTES, Unreadable
from issuary._limits import limits
from issuary.errors import InputError

_CHUNK_BYTES = 1 << 20
_LIST_ELEMENT = "value"

_DECLARATION_BYTES = 1000
_ENCODING = re.compile(rb"""(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*<\?xml\s[^>]*\bencoding\s*=\s*["']([\w.-]+)["']""")
_BETWEEN_RECORDS = re.compile(
    rb"""(?:\s|\xef\xbb\xbf|\x1a)*+(?:
        (?P<declaration> <\?xml\s [^<>]*+ >? )
      | (?P<doctype> <!(?:DOCTYPE|ENTITY) )
      | <!--.*?(?:-->|\Z) | <\?[^<>]*+> | \Z
      | (?P<end> </[^<>]*+>? )
      | (?P<start> <(?P<name> [^\s<>/!?]++ ) (?: "[^"<]*+" | '[^'<]*+' | [^<>"'] )*+ > )
      | (?P<stray> <?[^<]*+ )
    )""",
    re.VERBOSE | re.DOTALL,
)
# Scrapy escapes angle brackets in values but not in keys, so a tag goes on to the last `>` before the next tag.
_TAG = re.compile(r"<([^>]*+(?:>[^<>]*+(?=>))*+)>")
_REFERENCE = re.compile(r"&(?:(amp|lt|gt);|#([0-9]{1,7});)?")
_ESCAPED = {"amp": "&", "lt": "<", "gt": ">"}
_INDENTATION = re.compile(r"\n +")


def declared_encoding(opening: bytes) -> str | None:
    """Python's name for the encoding that a feed declares, or None for UTF-8."""
    # A declaration is ASCII, which UTF-16 and UTF-32 only pad with zeros.
    declaration = opening[:_DECLARATION_BYTES].replace(b"\0", b"")
    name = match[1].decode() if (match := _ENCODING.match(declaration)) else "utf-8"
    try:
        "".encode(name)
    except LookupError:
        raise InputError(f"its encoding, {name}, is unknown. Name it with --encoding (input_encoding)") from None
    return None if (known := codecs.lookup(name).name).startswith("utf-8") else known


def blocks_of_feed(stream: BinaryIO, notes: ReadNotes) -> Iterator[memoryview]:
    """A feed as blocks of JSON lines. Only a last record that is cut short, and so may yet grow, lacks its newline."""
    lines = notes.measured(_FeedParser(stream, notes).lines())
    return map(memoryview, gathered(lines, min(_CHUNK_BYTES, limits.block_bytes)))


class _FeedParser:
    """Finds the records in one document, or in several that crawls appended to each other."""

    def __init__(self, stream: BinaryIO, notes: ReadNotes) -> None:
        self._stream = stream
        self._notes = notes
        self._text = b""
        self._position = 0
        self._is_all_read = False
        self._read_more()
        self._encodings: set[str] = set()
        # Scrapy ends lines with a bare newline, so a carriage return in its feed belongs to a value.
        self._keeps_returns = not self._text.partition(b"\n")[0].endswith(b"\r")

    def lines(self) -> Iterator[bytes]:
        is_in_root = False
        while self._position < len(self._text) or not self._is_all_read:
            token = _BETWEEN_RECORDS.match(self._text, self._position)
            assert token
            kind, end = token.lastgroup, token.end()
            is_whole = kind != "stray"
            if kind == "start" and is_in_root and not token[kind].endswith(b"/>"):
                end, is_whole = _end_of_record(self._text, token["name"], end)
            if end == len(self._text) and not self._is_all_read:
                self._read_more()
                continue
            self._position = end
            if kind == "doctype":
                raise InputError(
                    "it has a DOCTYPE, which can declare entities and refer to other files. Take that out, and "
                    "write out any entities"
                )
            if kind == "declaration":
                self._note_declaration(token[kind])
            if kind in ("declaration", "end") or (kind == "start" and not is_in_root):
                is_in_root = kind == "start" and not token[kind].endswith(b"/>")
                closes_feed = kind != "declaration" and not is_in_root and token[kind].endswith(b">")
                self._notes.is_unclosed = not closes_feed
            elif kind and is_whole:
                yield self._line_of(self._text[token.start(kind) : end])
            elif kind:
                yield self._line_of_remains(self._text[token.start(kind) : end], end == len(self._text))

    def _read_more(self) -> None:
        """Read as much again as is waiting, so that a long record is searched only a few times."""
        waiting = self._text[self._position :]
        if len(waiting) > MAX_RECORD_BYTES:
            raise InputError(
                f"an element in its root is longer than {MAX_RECORD_BYTES >> 20} MB. Make each record such an element"
            )
        more = self._stream.read(max(min(_CHUNK_BYTES, limits.block_bytes), len(waiting)))
        self._text = waiting + more
        self._position = 0
        self._is_all_read = not more

    def _note_declaration(self, declaration: bytes) -> None:
        if self._notes.is_unclosed:
            self._notes.note_unclosed_run()
        if declaration.endswith(b">"):
            self._encodings.add(match[1].decode().lower() if (match := _ENCODING.match(declaration)) else "utf-8")
        if len(self._encodings) > 1:
            raise InputError("a feed in another encoding was appended to it. Split the two")

    def _line_of(self, record: bytes) -> bytes:
        try:
            element = self._parsed(record)
            if len(element) or element.attrib or not (element.text or "").strip():
                return encode_line(_fields_of(element, (element.text or "").startswith("\n ")))
            reason = "not a record but an element with only text"
        except expat.ExpatError as error:
            reason = f"not well-formed XML ({expat.ErrorString(error.code)})"
        except RecursionError:
            reason = "nested too deeply"
        return Unreadable(reason, record.decode(errors="backslashreplace")).as_line()

    @staticmethod
    def _line_of_remains(text: bytes, is_last: bool) -> bytes:
        reason = "the record is cut short" if text.startswith(b"<") else "text that is in no record"
        return Unreadable(reason, text.decode(errors="backslashreplace")).as_line()[: -1 if is_last else None]

    def _parsed(self, record: bytes) -> Element:
        """Parse a record as XML or, failing that, as Scrapy writes it.

        The order is reversed where XML would alter it: a carriage return becomes a newline, and `>` ends a key.
        """
        if (self._keeps_returns and b"\r" in record) or record.count(b">") > record.count(b"<"):
            with suppress(ValueError):
                return _as_scrapy_wrote(record)
        try:
            return _as_xml(record)
        except expat.ExpatError:
            with suppress(ValueError):
                return _as_scrapy_wrote(record)
            raise


@lru_cache(16)
def _edges_of(name: bytes) -> re.Pattern[bytes]:
    tag = re.escape(name) + rb"(?:\s[^<>]*+)?(?<!/)>"
    return re.compile(
        rb"<(?:(?P<end>/%b)|(?P<start>%b)|(?P<run>\?xml\s)|!\[CDATA\[.*?(?:\]\]>|\Z)|!--.*?(?:-->|\Z))" % (tag, tag),
        re.DOTALL,
    )


def _end_of_record(text: bytes, name: bytes, start: int) -> tuple[int, bool]:
    """Where a record ends, and whether it is whole. A cut record ends with the text, or where another run starts."""
    depth = 1
    for edge in _edges_of(name).finditer(text, start):
        if edge.lastgroup == "run":
            return edge.start(), False
        if edge.lastgroup == "start":
            depth += 1
        elif edge.lastgroup == "end":
            depth -= 1
            if not depth:
                return edge.end(), True
    return len(text), False


def _as_xml(record: bytes) -> Element:
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.buffer_text = True
    parser.Parse(record, True)
    return builder.close()


def _as_scrapy_wrote(record: bytes) -> Element:
    """Parse a record as Scrapy writes it. Raises `ValueError` if the record has any other markup.

    Scrapy makes a tag of any key, such as `Screen size`, and writes control characters as they are. XML allows neither.
    """
    builder = TreeBuilder()
    open_tags: list[str] = []
    parts = _TAG.split(record.decode())
    for tag, text in zip(parts[1::2], parts[2::2], strict=True):
        if open_tags and tag == f"/{open_tags[-1]}":
            builder.end(open_tags.pop())
        else:
            builder.start(tag, {})
            open_tags.append(tag)
        if "<" in text:
            raise ValueError
        builder.data(_REFERENCE.sub(_character, text))
    if open_tags:
        raise ValueError
    return builder.close()


def _character(reference: re.Match[str]) -> str:
    if not reference.lastindex:
        raise ValueError
    return _ESCAPED[reference[1]] if reference[1] else chr(int(reference[2]))


def _value_of(element: Element, is_indented: bool) -> Any:
    if not len(element) and not element.attrib:
        # An indented feed has an empty list or object as a line break and an indent.
        return "" if element.text is None or (is_indented and _INDENTATION.fullmatch(element.text)) else element.text
    fields = _fields_of(element, is_indented)
    if len(fields) == 1 and _LIST_ELEMENT in fields:
        return fields[_LIST_ELEMENT] if len(element) > 1 else [fields[_LIST_ELEMENT]]
    return fields


def _fields_of(element: Element, is_indented: bool) -> dict[str, Any]:
    """An element's fields. Attributes, repeated names and text beside elements are kept, though Scrapy writes none."""
    fields: dict[str, Any] = {f"@{name}": value for name, value in element.items()}
    repeated: set[str] = set()
    text = element.text or ""
    for child in element:
        name, value = child.tag, _value_of(child, is_indented)
        if name not in fields:
            fields[name] = value
        elif name in repeated:
            fields[name].append(value)
        else:
            fields[name] = [fields[name], value]
            repeated.add(name)
        if child.tail:
            text += child.tail
    if text.strip():
        fields["#text"] = text
    return fields
