"""Records that were turned away, and the verdict on an input that has too many of them."""

import base64
import logging
import traceback
from contextlib import suppress
from typing import NamedTuple

from shub_workflow._engine.journal import Journal
from shub_workflow._formats.records import decode_record, encode_line
from shub_workflow.errors import InputError, RecordError

logger = logging.getLogger("shub_workflow.issuer")

MANY_REJECTED = 100
_LOGGED_PER_INPUT = 5
_SAMPLED_PER_INPUT = 50


class Rejection(NamedTuple):
    line: int | None
    reason: str
    original: bytes
    piece: int | None = None
    """For a part of an exploded record: its position, from 1. `original` is then that part alone."""
    trace: str | None = None


class MostlyRejectedError(InputError):
    def __init__(self, message: str, fields: list[str]) -> None:
        super().__init__(message)
        self.fields = fields
        """The top-level fields of some of the rejected records."""


class Blame:
    """Turns what a hook raised into a reason, with a traceback for the first of each kind."""

    def __init__(self) -> None:
        self._kinds: set[object] = set()

    def rejection(self, error: Exception, line: int | None, original: bytes, piece: int | None = None) -> Rejection:
        if isinstance(error, RecordError):
            return Rejection(line, str(error), original, piece)
        kind = type(error), *((frame.f_code, number) for frame, number in traceback.walk_tb(error.__traceback__))
        trace = None if kind in self._kinds else "".join(traceback.format_exception(error))
        self._kinds.add(kind)
        return Rejection(line, f"a hook raised {type(error).__name__}: {error}", original, piece, trace)


class Rejects:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._traces_logged: set[str] = set()
        self.begin(None)

    def begin(self, input_name: str | None) -> None:
        self._input = input_name
        self._count = 0
        self._samples: list[Rejection] = []

    def add(self, rejection: Rejection) -> None:
        original = rejection.original.removesuffix(b"\n")
        entry = {"input": self._input, "line": rejection.line, "reason": rejection.reason}
        if rejection.piece:
            entry["piece"] = rejection.piece
        try:
            entry["original"] = original.decode()
        except UnicodeDecodeError:
            entry["original_base64"] = base64.b64encode(original).decode()
        self.journal.append(encode_line(entry))
        self._count += 1
        if self._count <= _SAMPLED_PER_INPUT:
            self._samples.append(rejection._replace(original=original if len(original) < 1 << 20 else b""))
        if self._input is None:
            logger.warning("Rejected a record: %s", rejection.reason)
        # Each worker reports the first of a kind that it meets, and the last line holds the record's own values.
        if rejection.trace and (place := rejection.trace.rstrip().rpartition("\n")[0]) not in self._traces_logged:
            self._traces_logged.add(place)
            logger.error("A hook failed on a record of %s:\n%s", self._input, rejection.trace.rstrip())

    def judge(self, records: int, continues_earlier: bool) -> None:
        """Refuse the input if its rejects look like a fault of the whole, and log them otherwise."""
        all_rejected = self._count >= records and not continues_earlier
        if self._count and (all_rejected or (self._count >= MANY_REJECTED and 2 * self._count > records)):
            fields: dict[str, object] = {}
            for sample in self._samples:
                with suppress(RecordError):
                    fields |= decode_record(sample.original)
            raise MostlyRejectedError(
                f"{self._count:,} of its {records:,} records were rejected ({_describe(self._samples[0])})",
                list(fields),
            )
        for sample in self._samples[:_LOGGED_PER_INPUT]:
            logger.warning("Rejected in %s, %s", self._input, _describe(sample))
        if self._count > _LOGGED_PER_INPUT:
            logger.warning("Rejected in %s: %d more records", self._input, self._count - _LOGGED_PER_INPUT)


def _describe(rejection: Rejection) -> str:
    return f"{'a record' if rejection.line is None else f'line {rejection.line}'}: {rejection.reason[:300]}"
