"""`--retry-rejects`: each stored file of rejected records is an input of its own."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import TYPE_CHECKING

from shub_workflow._engine.block import Origin
from shub_workflow._engine.file_reader import line_blocks
from shub_workflow._engine.rejected_files import Rejected, digest_of, read_rejected, rejected_files
from shub_workflow._formats.lines import MAX_BLOCK_BYTES
from shub_workflow._formats.records import decode_record, encode_line
from shub_workflow._signals import stop_request
from shub_workflow.errors import InputError, RecordError

if TYPE_CHECKING:
    from shub_workflow._engine.layout import Layout
    from shub_workflow.issuer._driver import Driver

logger = logging.getLogger("shub_workflow.issuer")

_ENTRIES_AT_ONCE = 10_000


class Retry:
    def __init__(self, driver: "Driver") -> None:
        self._driver = driver

    def run(self, layout: "Layout") -> None:
        """A file goes in the commit that holds what became of its records, so none is tried twice."""
        stage, ledger = self._driver.stage, self._driver.ledger
        for path in rejected_files(layout):
            self._driver.records.begin_input()
            for entries in _alike(read_rejected(layout, path)):
                stop_request.check()
                self._feed(entries)
            with stop_request.shield():
                stage.rejects.begin(None)
                if not self._driver.dry_run:
                    stage.drop_rejected(path)
                stage.savepoint()
        if self._driver.input_kind.commits_after_each_input():
            self._driver.script.flush_files()
        logger.info("Retried %d records, of which %d are rejected again.", ledger.balance.read, ledger.balance.rejected)

    def _feed(self, entries: list[Rejected]) -> None:
        driver, rejects, first = self._driver, self._driver.stage.rejects, entries[0]
        origin = Origin(first.input or "", first.source)
        if first.input:
            driver.input_kind.before_retrying(first.input)
        originals = self._originals(entries)
        ready = [(entry, line) for entry, line in zip(entries, originals, strict=True) if line is not None]
        for entry, line in zip(entries, originals, strict=True):
            if line is None:
                rejects.journal.append(entry.as_line())
        driver.ledger.stats["records/retried"] += len(ready)
        rejects.begin(first.input)
        rejects.source = first.source
        if first.line is None:
            for entry, line in ready:
                rejects.retried = [entry]
                driver.records.retry_item(decode_record(line), origin.input_source)
        elif ready:
            rejects.retried = [entry for entry, _ in ready]
            block = b"".join(line.replace(b"\n", b"\t") + b"\n" for _, line in ready)
            if first.piece or not driver.input_kind.lines:
                driver.records.process_block(block, origin, 1, are_pieces=bool(first.piece))
            else:
                driver.input_kind.lines.take_block(block, origin)
        driver.records.settle()
        rejects.log()

    def _originals(self, entries: list[Rejected]) -> list[bytes | None]:
        """None for a record that cannot be tried, and stays as it is."""
        first = entries[0]
        if first.unreadable or first.gzip_part:
            return [None] * len(entries)
        if first.digest:
            found = self._fetch(first.input or "", entries)
            return [found.get((entry.line, entry.digest)) for entry in entries]
        return [self._usable(entry) for entry in entries]

    def _usable(self, entry: Rejected) -> bytes | None:
        content = entry.content() or b""
        try:
            if entry.original_base64 and (encoding := getattr(self._driver.script, "input_encoding", None)):
                content = content.decode(encoding).encode()
            if entry.line is None:
                decode_record(content)
        except (UnicodeError, RecordError):
            return None
        return content if content.strip() else None

    def _fetch(self, name: str, entries: list[Rejected]) -> dict[tuple[int | None, str | None], bytes]:
        """Records that were stored without their content are read from their input again."""
        wanted, are_pieces = {(entry.line, entry.digest) for entry in entries}, entries[0].piece
        numbers, kind = {entry.line for entry in entries}, self._driver.input_kind
        found: dict[tuple[int | None, str | None], bytes] = {}
        cause: object = "they are no longer in it"
        for place in kind.places_shown_as(name):
            try:
                for number, line in enumerate(chain.from_iterable(line_blocks(kind.read_again(place))), 1):
                    if number in numbers:
                        candidates = self._pieces_of(line) if are_pieces else [line]
                        found |= {(number, digest_of(text)): text.rstrip(b"\n") for text in candidates}
            except InputError as error:
                cause = error
            if wanted <= found.keys():
                return found
        logger.warning("Rejected records of %s stay, as they cannot be read again: %s.", name, cause)
        return found

    def _pieces_of(self, line: bytes) -> list[bytes]:
        with suppress(Exception):  # Then the record stays rejected.
            return list(map(encode_line, self._driver.script.explode_input_record(decode_record(line))))
        return []


def _alike(entries: Iterator[Rejected]) -> Iterator[list[Rejected]]:
    """Runs of entries that can be fed through together, bounded in size."""

    def kind(entry: Rejected) -> object:
        flags = entry.line is None, entry.piece, entry.digest, entry.unreadable, entry.gzip_part
        return entry.input, entry.source, *map(bool, flags)

    for _, same in groupby(entries, kind):
        run: list[Rejected] = []
        size = 0
        for entry in same:
            if size > MAX_BLOCK_BYTES or len(run) == _ENTRIES_AT_ONCE:
                yield run
                run, size = [], 0
            run.append(entry)
            size += len(entry.original or entry.original_base64 or entry.gzip_part or "")
        yield run
