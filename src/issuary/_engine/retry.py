"""`--retry-rejects`: each stored file of rejected records is an input of its own."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import Protocol

from issuary._engine.attempt import InputObserver
from issuary._engine.blocks.block import InputPart, Origin, Text
from issuary._engine.config import StageConfig
from issuary._engine.files.reading import line_blocks
from issuary._engine.input_reader import InputReader
from issuary._engine.parser import Parser
from issuary._engine.rejects.stored import Rejected, digest_of_original, read_rejected, rejected_files
from issuary._engine.source import Source
from issuary._engine.stage import Stage
from issuary._formats.records import decode_record, encode_line
from issuary._limits import limits
from issuary._signals import stop_request
from issuary._state.head import head_of
from issuary.errors import InputError, RecordError

logger = logging.getLogger("issuary")

_ENTRIES_AT_ONCE = 10_000


class _RunOfRetry(Protocol):
    """What a retry needs of its run."""

    config: StageConfig
    source: Source
    parser: Parser
    reader: InputReader

    @property
    def stage(self) -> Stage: ...

    @property
    def observers(self) -> Iterable[InputObserver]: ...

    def keep_work(self) -> None: ...

    def flush_queues(self) -> None: ...


class Retry:
    """Feeds a stage's rejected records through it again."""

    def __init__(self, run: _RunOfRetry) -> None:
        self._run = run

    def run(self) -> None:
        """Retry each file of rejects. It is deleted in the commit that holds its records, so none is retried twice."""
        run, layout = self._run, self._run.config.real_layout
        head = head_of(layout)
        for path in rejected_files(layout):
            run.reader.begin(None, None)
            for entries in _alike(read_rejected(layout, head, path)):
                stop_request.check()
                self._feed(entries)
            with stop_request.shield():
                run.stage.rejects.begin(None)
                if not run.config.is_dry_run:
                    run.stage.drop_rejected(path)
                run.keep_work()
        if run.source.commits_after_each_input():
            run.flush_queues()
        balance = run.stage.ledger.balance
        logger.info("Retried %d records, of which %d are rejected again.", balance.read, balance.rejected)

    def _feed(self, entries: list[Rejected]) -> None:
        run, first = self._run, entries[0]
        stage, origin = run.stage, Origin(first.input or "", first.source)
        if first.input:
            run.source.before_retrying(first.input)
        originals = self._originals(entries)
        ready = [(entry, line) for entry, line in zip(entries, originals, strict=True) if line is not None]
        for entry, line in zip(entries, originals, strict=True):
            if line is None:
                stage.rejects.keep_again(entry)
                if not entry.gzip_part:
                    stage.ledger.stats["records/unretried"] += 1
        stage.ledger.stats["records/retried"] += len(ready)
        stage.rejects.begin(first.input)
        stage.rejects.source, stage.rejects.round = first.source, first.round
        for observer in run.observers:
            observer.before_retrying(first.round)
        if first.line is None:
            # Each was stored as it reached the parser's own `process`, so a script's override has had its turn.
            for entry, line in ready:
                stage.rejects.retried = [entry]
                run.parser.take_item(decode_record(line), origin.input_source)
        elif ready:
            stage.rejects.retried = [entry for entry, _ in ready]
            block = b"".join(line.replace(b"\n", b"\t") + b"\n" for _, line in ready)
            if first.piece or not run.source.has_lines:
                run.parser.run_on(Text(part := InputPart(origin), block), are_pieces=bool(first.piece))
                run.reader.note(part, 1)
            else:
                run.reader.take_lines(block, origin)
        run.stage.rejects.log()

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
            if entry.original_base64 and (encoding := self._run.config.input_encoding):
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
        for events in self._run.source.read_again(name):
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
            return list(map(encode_line, self._run.parser.explode(decode_record(line))))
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
