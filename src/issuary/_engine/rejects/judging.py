"""Records that were turned away, and the verdict on an input that has too many of them."""

import logging
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from issuary._engine.rejects.stored import Rejected
from issuary._formats.records import decode_record
from issuary._formats.unreadable import unreadable_in
from issuary._formats.wrappers import explode_advice
from issuary._state.journal import Journal
from issuary.errors import InputError, RecordError

logger = logging.getLogger("issuary")

MANY_REJECTED = 100
MANY_HOOK_FAILURES = 5
_LOGGED_PER_INPUT = 5
_SAMPLED_PER_INPUT = 50
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Rejection(NamedTuple):
    """A record that cannot be written, and why, before it is stored."""

    line: int | None
    reason: str
    original: bytes
    piece: int | None = None
    """The position, from 1, of an item in an exploded record. `original` is then that item alone."""
    trace: str | None = None
    is_about_id: bool = False
    plain_reason: str = ""
    """A reason that does not quote the record, if `reason` may."""
    item_id: str | None = None
    """The record's id, if it got as far as having one."""
    is_by_hook: bool = False
    """Whether a hook raised something other than `RecordError`."""


class MostlyRejectedError(InputError):
    """So many of an input's records were rejected that the input itself is unusable."""

    def __init__(self, message: str, fields: list[str], by_hooks: bool) -> None:
        super().__init__(message)
        self.fields = fields
        """The top-level fields of some of the rejected records."""
        self.by_hooks = by_hooks


class Blame:
    """Turns what a hook raised into a reason, with a traceback for the first of each kind."""

    def __init__(self) -> None:
        self._kinds: set[object] = set()

    def rejection(self, error: Exception, line: int | None, original: bytes, piece: int | None = None) -> Rejection:
        frames = [(frame.f_code, number) for frame, number in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, RecordError):
            is_ours = frames[-1][0].co_filename.startswith(_PACKAGE)
            plain_reason, item_id = "" if is_ours else "a hook rejected it", getattr(error, "item_id", None)
            return Rejection(line, str(error), original, piece, plain_reason=plain_reason, item_id=item_id)
        kind = type(error), *frames
        trace = None if kind in self._kinds else "".join(traceback.format_exception(error))
        self._kinds.add(kind)
        is_about_id = any(code.co_name == "build_item_id" for code, _ in frames)
        raised = f"a hook raised {type(error).__name__}"
        return Rejection(line, f"{raised}: {error}", original, piece, trace, is_about_id, raised, is_by_hook=True)


class Keeping(Enum):
    """Where the content of rejected records goes."""

    IN_STATE = auto()
    ON_THIS_MACHINE = auto()
    """The state may be in a customer's bucket, so it gets only each record's place."""
    NOWHERE = auto()


class Rejects:
    """Stores and logs rejected records, and judges the current input by them."""

    def __init__(self, scratch: str, keeping: Keeping, id_keys: tuple[str, ...]) -> None:
        self._id_keys = id_keys
        self.journal = Journal(os.path.join(scratch, "rejected"))
        self.whole_journal = Journal(os.path.join(scratch, "rejected-whole"))
        self.keeping = keeping
        self.source: str | None = None
        """The source that the input gives to all its records, if it gives one."""
        self.retried: list[Rejected] = []
        """While earlier rejects are fed through again: the one that each line stands for."""
        self.round = 1
        """The number of the round that is being read."""
        self.listeners: list[Callable[[Rejection], None]] = []
        """Each is told of every rejected record."""
        self._traces_logged: set[str] = set()
        self.begin(None)

    def savepoint(self) -> None:
        self.journal.savepoint()
        self.whole_journal.savepoint()

    def rollback(self) -> None:
        self.journal.rollback()
        self.whole_journal.rollback()

    def close(self) -> None:
        self.journal.close()
        self.whole_journal.close()

    def keep_again(self, entry: Rejected) -> None:
        """Store a rejected record again that was read back, and cannot be retried."""
        if self.keeping is Keeping.ON_THIS_MACHINE:
            self.whole_journal.append(entry.as_line())
        if self.keeping is Keeping.IN_STATE or entry.digest:
            self.journal.append(entry.as_line())
        elif not entry.gzip_part:
            self.journal.append(entry.without_content(entry.content() or b"", entry.reason.partition(":")[0]))

    def begin(self, input_name: str | None) -> None:
        self._input, self.source, self.retried = input_name, None, []
        self._count = self._by_hooks = self._by_id_hook = 0
        self._samples: list[Rejection] = []
        self._advice: str | None = None

    def add(self, rejection: Rejection) -> None:
        if unreadable := unreadable_in(rejection.original):
            rejection = rejection._replace(reason=unreadable.reason, original=unreadable.original.encode())
        if self.retried:
            earlier = self.retried[(rejection.line or 1) - 1]
            rejection = rejection._replace(line=earlier.line, piece=rejection.piece or earlier.piece)
        line, reason, original, piece, trace, is_about_id, plain_reason, *_ = rejection
        for listener in self.listeners:
            listener(rejection)
        entry = Rejected(self._input, line, reason, piece, self.source, unreadable=bool(unreadable), round=self.round)
        if self.keeping is not Keeping.IN_STATE:
            self.journal.append(entry.without_content(original, plain_reason or reason.partition(":")[0]))
        if self.keeping is not Keeping.NOWHERE:
            for stored_line in entry.lines_with(original, unreadable.original_file if unreadable else ""):
                (self.journal if self.keeping is Keeping.IN_STATE else self.whole_journal).append(stored_line)

        if not self._count and piece is None:
            self._advice = explode_advice(original, self._id_keys)
        self._count += 1
        if rejection.is_by_hook and not unreadable:
            self._by_hooks += 1
        if is_about_id:
            self._by_id_hook += 1
        if self._count <= _SAMPLED_PER_INPUT:
            self._samples.append(rejection._replace(original=original if len(original) < 1 << 20 else b""))
        if self._input is None:
            logger.warning("Rejected a record: %s", reason)
        # Each worker reports the first of a kind that it meets, and the last line holds the record's own values.
        if trace and (place := trace.rstrip().rpartition("\n")[0]) not in self._traces_logged:
            self._traces_logged.add(place)
            logger.error("A hook failed on a record of %s:\n%s", self._input, trace.rstrip())

    def judge(self, records: int, has_other_records: bool) -> None:
        """Refuse the input if its rejects look like a fault of the whole."""
        # A record that has no id is bad data, whether a hook or `id_field` finds that out.
        hook_failures = self._by_hooks - self._by_id_hook
        if self._count and (
            (self._count >= records and not has_other_records)
            or (self._count >= MANY_REJECTED and 2 * self._count > records)
            or (hook_failures >= MANY_HOOK_FAILURES and 2 * hook_failures > records)
        ):
            fields: dict[str, object] = {}
            for sample in self._samples:
                with suppress(RecordError):
                    fields |= decode_record(sample.original)
            raise MostlyRejectedError(
                f"{self._count:,} of its {records:,} records were rejected ({_describe(self._samples[0])})"
                + (f". {self._advice}" if self._advice else ""),
                list(fields),
                by_hooks=2 * self._by_hooks > records,
            )

    def log(self) -> None:
        for sample in self._samples[:_LOGGED_PER_INPUT]:
            logger.warning("Rejected in %s, %s", self._input, _describe(sample))
        if self._count > _LOGGED_PER_INPUT:
            logger.warning("Rejected in %s: %d more records", self._input, self._count - _LOGGED_PER_INPUT)


def _describe(rejection: Rejection) -> str:
    return f"{'a record' if rejection.line is None else f'line {rejection.line}'}: {rejection.reason[:300]}"
