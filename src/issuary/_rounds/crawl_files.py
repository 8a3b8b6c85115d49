"""Which of the files that are named to `issuary changes` make up the present crawl.

A round must read all of its crawl, or ids would seem gone. It must read nothing of a past one, or old values would
come back. One rule tells them apart where names and times do not: what was read before is a past crawl if at least
half of its ids come again in what is new.
"""

import logging
import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from issuary._engine.blocks.block import InputPart, Origin, Rules, Text
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.ids import all_to_utf8, fingerprints
from issuary._engine.config import ONE_QUEUE
from issuary._engine.files.names import is_temporary
from issuary._engine.files.reading import Lines, Start, read_file
from issuary._engine.parser import Parser
from issuary._formats.lines import split_lines
from issuary._formats.records import decode_record
from issuary._formats.shape import Shape
from issuary._rounds.lateness import pattern_of
from issuary._rounds.round_policy import RoundPolicy
from issuary._signals import stop_request
from issuary._sources.given_files import GivenFiles
from issuary._state.figures import Signs, loss
from issuary._state.head import Receipt
from issuary._state.receipts import follow_rotations
from issuary._state.rounds import CrawlFile, Rounds
from issuary._storage import Entry
from issuary.errors import InputError, RecordError

logger = logging.getLogger("issuary")

Ids = NDArray[np.uint64]
"""Ids, each as a hash."""

_FROM_THE_START = Receipt("to be read again")
"""A receipt that matches no file. Deleting the receipt instead could let the file pass for one that was moved."""


class CrawlFiles(GivenFiles):
    """The input files of `issuary changes`."""

    command = "changes"

    def plan_with(self, policy: RoundPolicy, parser: Parser) -> None:
        """Give it the stage's policy, which knows the earlier crawls, and the parser that finds ids."""
        self._policy, self._parser = policy, parser

    def list_inputs(self) -> Iterator[str]:
        for entries in self._crawls():
            yield from self.in_turn(entries)

    def _crawls(self) -> Iterator[list[Entry]]:
        """Yield the files to read. If an interrupted round is open, the rest of its files may come first."""
        self._in_last_crawl = set[str]()
        before, entries = dict(self._inputs.receipts), self.listed()
        if self.has_writers:  # Their marks tell where each crawl ends.
            yield entries
            return
        if self._is_overtaken(before):
            yield [entry for entry in entries if self._is_planned(entry.path)]
            self._end_overtaken_round()
            self._state.files, entries = {}, self.listed()
        elif self._pipes and not self._state.is_partial:
            self._end_overtaken_round()  # Nothing that can be read only once is the rest of an interrupted crawl.
        yield self.listed() if self._plan(before) else entries

    def _end_overtaken_round(self) -> None:
        if self._state.is_open:
            self._policy.rounds.note(loss("the next crawl came before it had ended"))
            self._policy.keeper.end(None)

    @property
    def _state(self) -> Rounds:
        return self._policy.rounds.state

    def is_in_crawl(self, name: str) -> bool:
        return name in self._in_last_crawl

    def _follow_moves(self, listed: Container[str]) -> None:
        super()._follow_moves(listed)
        last_crawl = max((file.modified for file in self._state.last_files.values()), default=0)
        follow_rotations(self._store, self._inputs.receipts, self._files.values(), written_by=last_crawl)

    def temporary_files(self) -> list[Entry]:
        """Also those beside files that were named one by one, if the last crawl had a file that this one lacks."""
        last, present = ({os.path.basename(path) for path in paths} for paths in (self._state.last_files, self._files))
        last_patterns, patterns = set(map(pattern_of, last)), set(map(pattern_of, present))
        if last_patterns.isdisjoint(patterns) or (len(last) <= len(present) and last_patterns <= patterns):
            return super().temporary_files()

        def is_lacking(entry: Entry) -> bool:
            final = os.path.splitext(os.path.basename(entry.path))[0]
            return final in last - present or pattern_of(final) in last_patterns - patterns

        folders = {os.path.dirname(path) for path in self._files}
        beside = (entry for folder in folders for entry in self._store.list_folder(folder).files)
        return [*super().temporary_files(), *(one for one in beside if is_temporary(one.path) and is_lacking(one))]

    # An open round

    def _is_planned(self, path: str) -> bool:
        planned = self._state.files.get(path)
        return bool(planned and path in self._files and planned.version in ("", self._files[path].version))

    def _fresh(self) -> set[str]:
        """The files that are new or have other content, but for those that were found unusable just as they are."""
        refused = self._inputs.refused
        unread = {*self._listed, *self.unfinished}
        return {path for path in unread if path not in refused or refused[path].version != self._files[path].version}

    def _is_overtaken(self, before: dict[str, Receipt]) -> bool:
        """Whether the next crawl's input has come while a round is open."""
        planned, arrived = self._state.files, [path for path in self._fresh() if not self._is_planned(path)]
        if not planned or not arrived or self._state.is_partial:
            return False
        if changed := [path for path in planned if path in arrived or path not in self._files]:
            return any(
                path not in self._files or self._has_new_crawl(path, before.get(path), planned[path])
                for path in changed
            )
        return _come_again(self._ids_of(planned), self._ids_of(dict.fromkeys(arrived)))

    def _has_new_crawl(self, path: str, receipt: Receipt | None, file: CrawlFile) -> bool:
        """Whether a file that has changed since `receipt` was overwritten, or had a whole crawl appended."""
        return not (receipt and self._has_grown(path, receipt)) or _come_again(
            *self._old_and_new(path, file.start, receipt)
        )

    # A new round

    def _plan(self, before: dict[str, Receipt]) -> bool:
        """Note the files of the crawl, and set back the receipts of those to be read again. Say if there are any."""
        state, receipts, fresh = self._state, self._inputs.receipts, self._fresh()
        last = self._last_crawl(before)
        arrived = {path for path in fresh if not self._is_planned(path)} | self._written_again(before, last, fresh)
        if not (arrived or state.files):
            return False
        starts = {path: self._start_of(path, before, last.get(path), path in fresh) for path in sorted(arrived)}
        if not self._policy.rounds.config.is_partial:
            starts |= self._still_counting(last, {path: file.start for path, file in state.files.items()} | starts)

        files, is_set_back = dict(state.files), False
        with stop_request.shield():
            for path, start in starts.items():
                entry = self._files[path]
                if path not in files and path in receipts and not receipts[path].is_partial and receipts[path] != start:
                    receipts[path], is_set_back = start or _FROM_THE_START, True
                start = files[path].start if path in files else start
                files[path] = CrawlFile(entry.modified, "" if path in self.unfinished else entry.version, start)
            state.files = files
            self._run.keep_work()  # Receipts do not roll back, so the plan must not either.
        # An older version in the place of yesterday's file is no part of today's crawl.
        self._in_last_crawl = {
            path
            for path in files.keys() & last.keys()
            if path not in fresh or files[path].modified >= last[path].modified
        }
        return is_set_back

    def _last_crawl(self, before: dict[str, Receipt]) -> dict[str, CrawlFile]:
        """The files of the last round that are among the inputs, under the paths that they have now."""
        last, receipts = self._state.last_files, self._inputs.receipts
        gone = {
            _identity(path, before[path]): last[path] for path in last if path in before and path not in self._files
        }
        found = {path: last[path] for path in last if path in self._files}
        for path in self._files.keys() & receipts.keys() - before.keys():
            if origin := gone.get(_identity(path, receipts[path])):
                found[path] = origin
        return found

    def _written_again(self, before: dict[str, Receipt], last: dict[str, CrawlFile], fresh: set[str]) -> set[str]:
        """The files that have been written again with the same bytes, as those of a quiet site are."""
        receipts = self._inputs.receipts
        touched = {
            path
            for path in self._files.keys() & receipts.keys() - fresh - self._state.files.keys()
            if path not in before or before[path].version != receipts[path].version
        }
        has_last_crawl = len(last) >= len(self._state.last_files)
        if has_last_crawl and touched - last.keys():
            return set()  # Earlier crawls have new times too, so they have all been copied or moved.
        rewritten = {path for path in touched & last.keys() if self._files[path].modified != last[path].modified}
        # A site that goes back to an earlier state gives files that equal those of a crawl that has been deleted.
        return rewritten | (touched - last.keys() - before.keys())

    def _start_of(
        self, path: str, before: dict[str, Receipt], last: CrawlFile | None, is_fresh: bool
    ) -> Receipt | None:
        """Where the present crawl begins in a file, if that is not its start."""
        receipt = before.get(path) or self._inputs.receipts.get(path)
        if not is_fresh:
            return last.start if last else None
        if path in self._state.files or not receipt or receipt.is_partial or not self._has_grown(path, receipt):
            return None
        if not last or _come_again(*self._old_and_new(path, last.start, receipt)):
            return receipt
        self._policy.rounds.note(Signs(is_doubled=True))
        return last.start

    def _still_counting(
        self, last: dict[str, CrawlFile], present: dict[str, Receipt | None]
    ) -> dict[str, Receipt | None]:
        """The files of the last crawl that are as they were, and that nothing in the present one replaces."""
        patterns = {pattern_of(path) for path in present if path not in last}
        untouched = {
            path: file for path, file in last.items() if path not in present and pattern_of(path) not in patterns
        }
        # If no file of the last crawl has been replaced, the crawls are piling up under names of their own.
        if not untouched or len(untouched) == len(self._state.last_files):
            return {}
        present_ids = self._ids_of({path: CrawlFile(0, start=start) for path, start in present.items()})
        counting = [
            path for path, file in untouched.items() if not _come_again(self._ids_of({path: file}), present_ids)
        ]
        counting += [path for path in untouched if path in self._inputs.refused and path not in counting]
        if counting:
            shown_as = self.origin(min(counting)).input_source
            logger.warning(
                "The crawl has replaced only some files of the last one. The others still count, such as %s.", shown_as
            )
        return {path: untouched[path].start for path in counting}

    # Looking into files

    def _has_grown(self, path: str, receipt: Receipt) -> bool:
        with suppress(InputError):
            start = next(read_file(self._store, path, receipt, self._options))
            return isinstance(start, Start) and start.continues_earlier
        return False

    def _old_and_new(self, path: str, start: Receipt | None, end: Receipt) -> tuple[Ids, Ids]:
        """The ids of a file that has grown: those from `start` up to `end`, and those after it."""
        old, new, left = [], [], end.plain_bytes - (start.plain_bytes if start else 0)
        for lines in self._lines_of(path, start):
            if left > 0:
                old.append(self._ids_in(lines[:left]))
            if left < len(lines):
                new.append(self._ids_in(lines[max(0, left) :]))
            left -= len(lines)
        return _joined(old), _joined(new)

    def _ids_of(self, files: dict[str, CrawlFile | None] | dict[str, CrawlFile]) -> Ids:
        blocks = (lines for path, file in files.items() for lines in self._lines_of(path, file.start if file else None))
        return _joined(map(self._ids_in, blocks))

    def _ids_in(self, lines: bytes) -> Ids:
        config = self._run.config
        if self._parser.explodes():
            return fingerprints(all_to_utf8(list(self._ids_of_exploded(lines)))).high
        rules = Rules(config.handling.id_fields, (), ONE_QUEUE, Shape(has_stamps=False), cleaning=config.cleaning)
        return parse_declared([Text(InputPart(Origin("")), lines)], rules).summary.keys.fingerprints.high

    def _ids_of_exploded(self, lines: bytes) -> Iterator[str]:
        for line in split_lines(lines):
            with suppress(RecordError):
                yield from filter(None, map(self._parser.id_of, self._parser.explode(decode_record(line))))

    def _lines_of(self, path: str, start: Receipt | None) -> Iterator[bytes]:
        """Yield a file's lines as far as they can be read. The round's own reading tells of any trouble."""
        with suppress(InputError):
            for event in read_file(self._store, path, start, self._options._replace(scratch=None)):
                if isinstance(event, Lines):
                    yield bytes(event.data)


def _identity(path: str, receipt: Receipt) -> tuple[str, str]:
    return os.path.basename(path), receipt.digest


def _joined(parts: Iterable[Ids]) -> Ids:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *parts]))


def _come_again(old: Ids, new: Ids) -> bool:
    return 2 * int(np.isin(old, new, assume_unique=True).sum()) >= len(old)
