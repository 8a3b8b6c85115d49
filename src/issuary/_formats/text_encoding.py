"""Text as UTF-8. No encoding is guessed, but one that the file's own bytes contradict is refused."""

import codecs
import io
import re
import shlex
from typing import Any

from issuary.errors import InputError

# The mark of UTF-32 starts with that of UTF-16, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Left out are the rare letters that Western text spells by chance in UTF-8, as with the end of `CAFÉ®` or `groß“`.
_NO_SIGN_OF_UTF8 = re.compile("[\0-\x7f\u0240-\u027f\u0700-\u07ff]+")
_CHUNK_BYTES = 256 << 10


def is_utf8_name(encoding: str | None) -> bool:
    return codecs.lookup(encoding or "utf-8").name.startswith("utf-8")


def wrong_encoding(name: str, cause: str, right: str) -> InputError:
    """The error for a file in another encoding. It advises a separate run, as the option holds for all files."""
    if right == "utf-8":
        return InputError(f"{cause}. Read {shlex.quote(name)} in a run without --encoding (input_encoding)")
    return InputError(
        f"{cause}. Read {shlex.quote(name)} in a run of its own, with its encoding in --encoding (input_encoding), "
        f"such as {right}"
    )


def check_encoding(opening: bytes, name: str, encoding: str | None) -> None:
    """Refuse a file whose byte order mark, or whose zero bytes, belong to another encoding."""
    given = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    if marked := next((found for mark, found in _MARKS.items() if opening.startswith(mark)), None):
        family = marked.removesuffix("-le").removesuffix("-be")
        if given not in (marked, family):
            cause = f"it starts with the byte order mark of {marked.upper()}, so it is not {encoding or 'UTF-8'} text"
            raise wrong_encoding(name, cause, family)
    elif (
        not given.startswith(("utf-16", "utf-32")) and bytes(4) in (opening[1:8:2], opening[:8:2]) and any(opening[:4])
    ):
        bits = 32 if opening[1:3] == bytes(2) else 16
        raise wrong_encoding(name, f"it is UTF-{bits} text", f"utf-{bits}-{'le' if opening[0] else 'be'}")


class Recoded(io.RawIOBase):
    """A stream of another encoding, as UTF-8.

    Encodings such as cp1252 take nearly any bytes, so UTF-8 would pass as garbled text. Hardly any other text is
    valid UTF-8 by chance, so a file that is, but for a few damaged bytes, is refused at its end.
    """

    def __init__(self, stream: io.BufferedReader, name: str, encoding: str) -> None:
        self._stream = stream
        self._name = name
        self._encoding = encoding
        self._decode = codecs.getincrementaldecoder(encoding)().decode
        self._decode_as_utf8 = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._utf8_characters = self._other_bytes = 0
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending:
            chunk = self._stream.read(_CHUNK_BYTES)
            self._pending = memoryview(self._recoded(chunk))
            if not chunk:
                break
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def _recoded(self, chunk: bytes) -> bytes:
        if not chunk.isascii():
            signs = _NO_SIGN_OF_UTF8.sub("", self._decode_as_utf8(chunk))
            invalid = signs.count("\N{REPLACEMENT CHARACTER}")
            self._other_bytes += invalid
            self._utf8_characters += len(signs) - invalid
        if b"\n" + codecs.BOM_UTF8 in chunk:
            raise InputError(
                f"a UTF-8 file, with its byte order mark, was appended to {self._encoding} text. Split the two"
            )
        try:
            text = self._decode(chunk, not chunk)
        except UnicodeError:
            self._refuse_utf8()
            raise
        if not chunk:
            self._refuse_utf8()
        return text.encode()

    def _refuse_utf8(self) -> None:
        if self._utf8_characters > 2 * self._other_bytes:
            raise wrong_encoding(self._name, f"it is UTF-8 text, which {self._encoding} would garble", "utf-8")
