"""`--retry-rejects`: each stored file of rejected records is an input of its own."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import Any, Protocol

from issuary._engine.blocks.block import Origin, Part, Text
from issuary._engine.files.reading import line_blocks
from issuary._engine.rejects.stored import Rejected, digest_of_original, read_rejected, rejected_files
from issuary._engine.rounds.lateness import sources_delivered_since
from issuary._engine.run import Run
from issuary._engine.state.head import read_head
from issuary._engine.state.layout import HEAD
from issuary._formats.records import decode_record, encode_line
from issuary._limits import limits
from issuary._signals import stop_request
from issuary.errors import InputError, RecordError

logger = logging.getLogger("issuary")

_ENTRIES_AT_ONCE = 10_000


class RetryHooks(Protocol):
    """The entry points into a script's hooks, for records that were rejected at different steps."""

    def run_on(self, text: Text, are_pieces: bool = False) -> None: ...

    def retry_item(self, item: Any, input_name: str) -> None: ...

    def explode(self, record: Any) -> list[Any]: ...

    def flush_files(self) -> None: ...


class Retry:
    """Feeds a stage's rejected records through it again."""

    def __init__(self, run: Run, hooks: RetryHooks, encoding: str | None) -> None:
        self._run, self._hooks, self._encoding = run, hooks, encoding

    def run(self) -> None:
        """Retry each file of rejects. It is deleted in the commit that holds its records, so none is retried twice."""
        run, stage = self._run, self._run.stage
        layout = stage.config.real_layout
        head = read_head(layout.store, layout.path(HEAD))[0]
        run.intake.settle().rounds.is_counting = False
        for path in rejected_files(layout):
            run.begin(None, None)
            for entries in _alike(read_rejected(layout, head, path)):
                stop_request.check()
                self._feed(entries)
            with stop_request.shield():
                run.intake.settle_counts().rejects.begin(None)
                if layout is stage.layout:
                    stage.drop_rejected(path)
                run.intake.begin_input(None)
        stage.rounds.is_counting, stage.rounds.stale_sources = True, set()
        if run.reader.commits_after_each_input():
            self._hooks.flush_files()
        balance = stage.ledger.balance
        logger.info("Retried %d records, of which %d are rejected again.", balance.read, balance.rejected)

    def _feed(self, entries: list[Rejected]) -> None:
        run, first = self._run, entries[0]
        stage, origin = run.intake.settle(), Origin(first.input or "", first.source)
        if first.input:
            run.reader.before_retrying(first.input)
        originals = self._originals(entries)
        ready = [(entry, line) for entry, line in zip(entries, originals, strict=True) if line is not None]
        for entry, line in zip(entries, originals, strict=True):
            if line is None:
                stage.rejects.keep_again(entry)
                stage.ledger.stats["records/unretried"] += not entry.gzip_part
        stage.ledger.stats["records/retried"] += len(ready)
        stage.rejects.begin(first.input)
        stage.rejects.source, stage.rejects.round = first.source, first.round
        if stage.rounds.decides_changes:
            stage.rounds.stale_sources = sources_delivered_since(first.round, stage.rounds.earlier())
        if first.line is None:
            for entry, line in ready:
                stage.rejects.retried = [entry]
                self._hooks.retry_item(decode_record(line), origin.input_source)
        elif ready:
            stage.rejects.retried = [entry for entry, _ in ready]
            block = b"".join(line.replace(b"\n", b"\t") + b"\n" for _, line in ready)
            if first.piece or not run.reader.has_lines:
                self._hooks.run_on(Text(part := Part(origin), block), are_pieces=bool(first.piece))
                run.note(part, 1)
            else:
                run.take_lines(block, origin)
        run.intake.settle().rejects.log()

    def _originals(self, entries: list[Rejected]) -> list[bytes | None]:
        """The original line of each rejected record, or None for one that cannot be retried and stays rejected."""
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
            if entry.original_base64 and (encoding := self._encoding):
                content = content.decode(encoding).encode()
            if entry.line is None:
                decode_record(content)
        except (UnicodeError, RecordError):
            return None
        return content if content.strip() else None

    def _fetch(self, name: str, entries: list[Rejected]) -> dict[tuple[int | None, str | None], bytes]:
        """Records that were stored without their content are read from their input again."""
        wanted, are_pieces = {(entry.line, entry.digest) for entry in entries}, entries[0].piece
        numbers = {entry.line for entry in entries}
        found: dict[tuple[int | None, str | None], bytes] = {}
        cause: object = "they are no longer in it"
        for events in self._run.reader.read_again(name):
            try:
                for number, line in enumerate(chain.from_iterable(line_blocks(events)), 1):
                    if number in numbers:
                        candidates = self._pieces_of(line) if are_pieces else [line]
                        found |= {(number, digest_of_original(text)): text.rstrip(b"\n") for text in candidates}
            except InputError as error:
                cause = error
            if wanted <= found.keys():
                return found
        logger.warning("Rejected records of %s stay, as they cannot be read again: %s.", name, cause)
        return found

    def _pieces_of(self, line: bytes) -> list[bytes]:
        with suppress(Exception):  # Then the record stays rejected.
            return list(map(encode_line, self._hooks.explode(decode_record(line))))
        return []


def _alike(entries: Iterator[Rejected]) -> Iterator[list[Rejected]]:
    """Runs of entries that can be fed through together, bounded in size."""

    def kind(entry: Rejected) -> object:
        flags = entry.line is None, entry.piece, entry.digest, entry.unreadable, entry.gzip_part
        return entry.input, entry.source, entry.round, *map(bool, flags)

    for _, same in groupby(entries, kind):
        run: list[Rejected] = []
        size = 0
        for entry in same:
            if size > limits.block_bytes or len(run) == _ENTRIES_AT_ONCE:
                yield run
                run, size = [], 0
            run.append(entry)
            size += len(entry.original or entry.original_base64 or entry.gzip_part or "")
        yield run
