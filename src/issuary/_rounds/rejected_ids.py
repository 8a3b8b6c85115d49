"""Finding the id of a rejected record where possible, so that a round does not report that id as gone."""

from issuary._engine.attempt import Attempt
from issuary._engine.blocks.block import source_text
from issuary._engine.rejects.judging import Rejection
from issuary._engine.run import Run, RunObserver
from issuary._formats.broken_lines import fields_in, values_in
from issuary._formats.records import Record, decode_record
from issuary._rounds.open_rounds import OpenRounds
from issuary._state.figures import Signs
from issuary.errors import RecordError

_SEARCHED_BYTES = 64 << 10
_MOST_CELLS = 100


class RejectedIds(RunObserver):
    """Tells the open rounds what each rejected record means for them."""

    def __init__(self, run: Run, rounds: OpenRounds) -> None:
        self._run, self._rounds, self._id_of = run, rounds, run.parser.id_of_rejected
        self._unreadable: tuple[Attempt | None, int | None] | None = None
        """The input and the line of the last reject, if that line could not even be decoded."""

    def note(self, rejection: Rejection) -> None:
        stage, rounds = self._run.stage, self._rounds
        if not rounds.is_counting:
            return
        try:
            record, is_whole = decode_record(rejection.original), True
        except RecordError:
            record, is_whole = fields_in(rejection.original[:_SEARCHED_BYTES]), False
        # A broken line may be the halves of two records, so the source that it seems to have is no evidence.
        own_source = source_text(record.get("source")) if is_whole else ""
        source = own_source if stage.rejects.source is None else stage.rejects.source
        if source in self._run.admission.stale_sources or (self._run.admission.stale_sources and not source):
            return
        self._unreadable = None if is_whole else (self._run.reader.attempt, rejection.line)
        rounds.count_reject(source or None)
        # A stage before a tracker has no way to tell it that an id was there.
        is_told = self._rounds.config.tracks_changes and self._mark_as_present(rejection, record, is_whole)
        if rounds.decides_changes and not (is_told and is_whole):
            is_line = rejection.piece is None
            rounds.note(Signs(lost_lines=1) if is_line else Signs(records_without_id=1), source or None)

    def _mark_as_present(self, rejection: Rejection, record: Record, is_whole: bool) -> bool:
        """Say whether an id was found. Any cell of a broken row of a table may be it."""
        stage, guesses = self._run.stage, [record]
        if not (record or is_whole) and len(id_fields := stage.config.id_fields or []) == 1:
            cells = list(values_in(rejection.original[:_SEARCHED_BYTES]))[:_MOST_CELLS]
            guesses = [{id_fields[0]: cell} for cell in cells]
        ids = list(filter(None, [rejection.item_id or self._id_of(guess) for guess in guesses]))
        for item_id in ids:
            self._rounds.known.note_rejected(item_id)
        return bool(ids)

    def finish(self, attempt: Attempt) -> None:
        """The round is incomplete if the input ends in half a record, as the feed of a killed spider does."""
        run, unreadable, self._unreadable = self._run, self._unreadable, None
        # A file's receipt leaves out a last line that has no newline. A pipe's has no version, and counts it.
        receipt = attempt.receipt
        if receipt and unreadable == (attempt, receipt.lines + 1 if receipt.version else receipt.lines):
            shown_as, name = run.source.origin(attempt.name).input_source, run.inputs.stored_name(attempt.name)
            self._rounds.note(Signs({name: f"{shown_as} ends in the middle of a record"}))
