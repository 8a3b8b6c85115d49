"""A batch's pieces, joined into its own file or into the files that are published. Workers do this."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from io import FileIO
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64

from issuary._disk_errors import disk_errors
from issuary._engine.config import Output
from issuary._engine.output.batch import Batch
from issuary._engine.output.pieces import Piece, Pieces, changed_from_outside, read_pieces
from issuary._formats.amendments import Amender, Amendment
from issuary._formats.compression import decoded, encoded, plain_content
from issuary._formats.lines import as_lines, blocks_of_lines
from issuary._formats.schema import Columns
from issuary._formats.shape import Shape, without_aliases
from issuary._formats.writing import write_batch
from issuary._storage.local import read_chunks
from issuary._storage.store import Chunk

_LEAST_BYTES_PER_APPEND = 32 << 10
"""A file that grew in smaller steps packs badly, and is written anew."""


class Contents(NamedTuple):
    """What a worker must know of a batch."""

    number: int
    path: str
    file_bytes: int
    codec: str
    packs_well: bool
    has_aliases: bool
    is_restored: bool
    amendments: list[Amendment]

    @classmethod
    def of(cls, batch: Batch) -> "Contents":
        packs_well = not batch.codec or batch.plain_bytes >= (batch.appends - 1) * _LEAST_BYTES_PER_APPEND
        flags = packs_well, batch.has_aliases, batch.is_restored
        return cls(batch.number, batch.path, batch.file_bytes, batch.codec, *flags, list(batch.amendments))

    def is_changed_by(self, shape: Shape) -> bool:
        is_reshaped = shape.changes_names or (self.is_restored and shape.changes_records)
        return bool(self.amendments or self.has_aliases or is_reshaped)


class Finished(NamedTuple):
    """A local file that is ready to be staged."""

    path: str
    size: int
    digest: str
    sha256: str
    altered_values: Counter[str] | None


def append_pieces(batches: list[Contents], pieces: Pieces, paths: Mapping[int, str]) -> list[int]:
    """Move each batch's pieces into its own file, and return the files' sizes."""
    return [_append(batch, own) for batch, own in _with_pieces(batches, pieces, paths)]


def finish(
    batches: list[Contents], pieces: Pieces, paths: Mapping[int, str], output: Output, columns: Columns
) -> list[list[Finished]]:
    """For each batch, a file in each format."""
    return [list(_files_of(batch, own, output, columns)) for batch, own in _with_pieces(batches, pieces, paths)]


def queued_blocks(batch: Contents, pieces: Iterable[Piece]) -> Iterator[Chunk]:
    """Return all the lines of a batch, with their amendments."""
    rest = (decoded(piece.content) if piece.is_encoded else piece.content for piece in pieces)
    blocks: Iterator[Chunk] = chain(_blocks_in_file(batch), rest)
    if not batch.amendments:
        return blocks
    amender = Amender(batch.amendments)
    return (b"".join(amender.apply(as_lines(bytes(block)))) for block in blocks)


def final_blocks(batch: Contents, pieces: Iterable[Piece], shape: Shape) -> Iterator[Chunk]:
    """Yield a batch's lines as they go into a file."""
    for block in queued_blocks(batch, pieces):
        if batch.has_aliases:
            block = b"".join(without_aliases(as_lines(bytes(block))))
        if batch.is_restored and shape.changes_records:
            block = shape.with_kept_fields(bytes(block))  # An earlier run may have had other fields in mind.
        yield shape.for_file(bytes(block), has_aliases=False) if shape.changes_names else block


def _with_pieces(
    batches: list[Contents], pieces: Pieces, paths: Mapping[int, str]
) -> Iterator[tuple[Contents, Iterator[Piece]]]:
    """The pieces are sorted as the batches are."""
    groups, numbers = groupby(read_pieces(pieces, paths), attrgetter("batch")), set(pieces["batch"].tolist())
    for batch in batches:
        yield batch, next(groups)[1] if batch.number in numbers else iter(())


def _append(batch: Contents, pieces: Iterable[Piece]) -> int:
    with disk_errors("write", batch.path), open(batch.path, "ab", buffering=1 << 12) as file:
        if file.tell() != batch.file_bytes:
            raise changed_from_outside(batch.path)
        for _, is_encoded, content in pieces:
            file.write(content if is_encoded else encoded(content, batch.codec))
        return file.tell()


def _blocks_in_file(batch: Contents) -> Iterator[memoryview]:
    if batch.file_bytes:
        with disk_errors("read", batch.path), FileIO(batch.path) as file:
            if os.fstat(file.fileno()).st_size != batch.file_bytes:
                raise changed_from_outside(batch.path)
            content = plain_content(file, batch.file_bytes)  # A stream must outlive the file, or it warns of it.
            yield from blocks_of_lines(content, has_limit=False)


def _files_of(batch: Contents, pieces: Iterable[Piece], output: Output, columns: Columns) -> Iterator[Finished]:
    own = output.lines_format
    if not own or own.compression != batch.codec or not batch.packs_well or batch.is_changed_by(output.shape):
        own = None
    if own or len(output.formats) > 1:
        batch, pieces = batch._replace(file_bytes=_append(batch, pieces)), ()
    for kind in output.formats:
        path, altered_values = batch.path, None
        if kind != own:
            with disk_errors("write", path := f"{path}.{kind.extension}"), open(path, "wb") as file:
                blocks = final_blocks(batch, pieces, output.shape)
                altered_values = write_batch(blocks, kind, columns, output.csv_style, file)
        yield described(path, output.has_manifest, altered_values)


def described(path: str, for_manifest: bool, altered_values: Counter[str] | None = None) -> Finished:
    size, digest, sha256 = 0, xxh3_64(), hashlib.sha256() if for_manifest else None
    for chunk in read_chunks(path):
        size += len(chunk)
        digest.update(chunk)
        if sha256:
            sha256.update(chunk)
    return Finished(path, size, digest.hexdigest(), sha256.hexdigest() if sha256 else "", altered_values)
