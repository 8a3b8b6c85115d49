"""What a parser is given: lines that the owner has read, or small files that it reads by itself."""

from collections.abc import Iterable
from typing import NamedTuple

from issuary._engine.blocks.block import InputPart, Origin, Text
from issuary._engine.files.reading import End, Lines, Start, read_file
from issuary._formats.compression import USUAL_PACKING
from issuary._formats.kinds import format_of
from issuary._formats.options import ReadOptions
from issuary._limits import limits
from issuary._state.head import Receipt
from issuary._storage import Stores
from issuary.errors import InputError, StorageError


class TooLargeError(Exception):
    """A file holds more than its size promised, and is to be read as a stream."""


class SmallFile(NamedTuple):
    """A local file that can be read whole, with the receipt of an earlier version of it."""

    path: str
    size: int
    origin: Origin
    earlier: Receipt | None
    options: ReadOptions

    @property
    def likely_bytes(self) -> int:
        """A guess at the size of its plain lines."""
        is_plain = (kind := format_of(self.path)) and kind.syntax in ("jl", "json") and not kind.compression
        return self.size if is_plain else USUAL_PACKING * self.size


def read_small_files(files: Iterable[SmallFile], most_bytes: int) -> list[Text]:
    """Each file is a part with a verdict of its own."""
    store, texts, room = Stores(), [], min(most_bytes, 2 * limits.whole_file_bytes)
    for file in files:
        part, blocks = InputPart(file.origin, stored_bytes=file.size), []
        try:
            for event in read_file(store, file.path, file.earlier, file.options):
                if isinstance(event, Lines):
                    blocks.append(event.data)
                    part.size += len(event.data)
                    if part.size > room:
                        raise TooLargeError
                elif isinstance(event, Start):
                    part.start = event
                elif isinstance(event, End):
                    part.end = event
        except (InputError, StorageError, TooLargeError) as error:
            # An exception that was raised holds on to all that was being read.
            part.error, part.size, blocks = type(error)(*error.args), 0, []
        room -= part.size
        texts.append(Text(part, _joined(blocks)))
    return texts


def _joined(blocks: list[memoryview]) -> bytes:
    """Blocks are mostly slices of the file's whole content, which then need not be copied."""
    whole = blocks[0].obj if blocks else b""
    is_all_of_it = isinstance(whole, bytes | bytearray) and all(block.obj is whole for block in blocks)
    return whole if is_all_of_it and sum(map(len, blocks)) == len(whole) else b"".join(blocks)  # type: ignore[arg-type,return-value]
