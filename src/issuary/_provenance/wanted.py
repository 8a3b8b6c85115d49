"""The id that somebody asks about, and how to tell a line that has it."""

from contextlib import suppress

from issuary._engine.blocks.ids import IdFields, cleaned_id, id_text
from issuary._engine.clean_ids import from_stored
from issuary._formats.broken_lines import values_in
from issuary._formats.records import Record, decode_record
from issuary._provenance.batch_ids import maker_of_ids
from issuary._rounds.recall import id_named
from issuary._state.states import State
from issuary.errors import RecordError


class Wanted:
    """An id as one stage spells it. That is up to the stage which made it, and that may be an earlier one."""

    def __init__(self, values: list[str], state: State, others: list[State]) -> None:
        maker = maker_of_ids(state, others)
        self.as_given = id_text(values[0] if len(values) == 1 else tuple(values))
        self.id = id_named(maker, values)
        self.field_names = maker.head.id_fields or []
        """The fields that the id is made of. There are none if a hook makes it."""
        self._values, self._cleaning = values, from_stored(maker.head.cleaning)
        self._fields = IdFields(self.field_names, self._cleaning) if self.field_names else None
        self._has_stamp = maker.head.stamps and maker is not state
        self._clues = [b""] if self._cleaning else list(map(_clue_of, values))
        self.clue = max(self._clues, key=len)
        """Bytes that are in each line which has the whole id."""

    def is_in(self, line: bytes, is_stamped: bool = False, source: str | None = None) -> bool:
        """Whether the line has the id, once the stage has given it this `source`, if any.

        Where a hook makes the id, any record counts that has the values in fields of its own.
        """
        if not any(clue in line for clue in self._clues):
            return False
        try:
            record = _with_source(decode_record(line), source)
        except RecordError:
            return self._is_in_broken(line, is_stamped, source)
        if (is_stamped or self._has_stamp) and "id" in record:
            return record["id"] in (self.id, self.as_given)
        if self._fields:
            with suppress(RecordError):
                return self._fields.of(record) == self.id
        texts = {str(value) for value in record.values() if isinstance(value, str | int)}
        return texts.issuperset(self._values)

    def may_be_in(self, line: bytes, source: str | None = None) -> bool:
        """Whether the record lacks some fields of the id, which a hook may add, and agrees in the others."""
        if len(self._values) != len(self.field_names) or not any(clue in line for clue in self._clues):
            return False
        try:
            record = decode_record(line)
        except RecordError:
            return False
        agreements = []
        for name, value in zip(self.field_names, self._values, strict=True):
            if name == "source" and source is not None:
                if self._cleaned(source) != self._cleaned(value):
                    return False
                continue
            with suppress(RecordError):
                agreements.append(IdFields(name, self._cleaning).of(record) == self._cleaned(value))
        return 0 < len(agreements) < len(self._values) and all(agreements)

    def _is_in_broken(self, line: bytes, is_stamped: bool, source: str | None) -> bool:
        if (is_stamped or self._has_stamp) and self.id in values_in(line, "id"):
            return True
        names: list[str | None] = [None] * len(self._values)
        if len(self.field_names) == len(self._values):
            names = [path.rpartition(".")[2] for path in self.field_names]
        for name, value in zip(names, self._values, strict=True):
            found = [source] if name == "source" and source is not None else values_in(line, name)
            if self._cleaned(value) not in map(self._cleaned, found):
                return False
        return True

    def _cleaned(self, text: str) -> str:
        return cleaned_id(text, self._cleaning) if text else text


def _with_source(record: Record, source: str | None) -> Record:
    return record if source is None else record | {"source": source}


def _clue_of(value: str) -> bytes:
    """The longest run of ASCII letters and digits in a value. No encoder escapes those, so a line has it as it is."""
    runs = "".join(c if c.isascii() and c.isalnum() else " " for c in value).split()
    return max(runs, key=len, default="").encode()
