"""The fields that settings name, and what follows if no record has one."""

import logging
from collections.abc import Iterable
from typing import Literal, NamedTuple

from issuary._formats.field_search import Sightings, Sought, sightings_in
from issuary._formats.shape import Shape
from issuary.errors import ConfigurationError

logger = logging.getLogger("issuary")

_LINES_SEARCHED_TOGETHER = 1000


class NamedField(NamedTuple):
    """A field that a setting names."""

    setting: str
    """The setting's name, as a message gives it."""
    path: str
    risk: Literal["leak", "false repeats"] | None = None
    """The harm that a misspelling would do, if it cannot be undone. Then a near name stops the stage."""


class NamedFields:
    """Looks for each named field until a record has it. From then on the name counts as right, however rare it is."""

    def __init__(self, named: Iterable[NamedField], shape: Shape, found: Iterable[str] = ()) -> None:
        self.found = set(found)
        self._shape = shape
        self._missing = [field for field in named if field.path not in self.found]
        self._near: Sightings = {}
        """For each field that was missing from some records, the near names that they had."""
        self._warned: set[NamedField] = set()
        self._lines: list[bytes] = []

    @property
    def sought(self) -> tuple[Sought, ...]:
        at_risk = {field.path for field in self._missing if field.risk}
        return tuple(Sought(path, path in at_risk) for path in dict.fromkeys(field.path for field in self._missing))

    def note(self, sightings: Sightings) -> None:
        for path, seen in sightings.items():
            self._near.setdefault(path, set()).update(seen)
        self.take_as_found(path for path, seen in sightings.items() if path in seen)

    def note_line(self, line: bytes) -> None:
        """Look for the missing fields in a record that is in no block."""
        if self._missing:
            self._lines.append(line)
            if len(self._lines) >= _LINES_SEARCHED_TOGETHER:
                self._search_lines()

    def take_as_found(self, paths: Iterable[str]) -> None:
        self.found.update(paths)
        self._missing = [field for field in self._missing if field.path not in self.found]

    def refuse_misspelt(self) -> None:
        """Raise `ConfigurationError` if a field at risk seems misspelt.

        Call it before records are committed or shown.
        """
        self._search_lines()
        for field in self._missing:
            near = sorted(self._near.get(field.path, ()))
            if field.risk == "leak" and (leaking := [path for path in near if self._leaks(path, field)]):
                raise ConfigurationError(
                    f"{_complaint(field)}, while {leaking[0]!r} would be delivered. Nothing is lost: correct the name "
                    "and start again. If that field is to be delivered, name the fields with --field (output_fields)."
                )
            if field.risk == "false repeats" and near:
                raise ConfigurationError(
                    f"{_complaint(field)}, so records that differ in {near[0]!r} would be taken for repeats. "
                    "Nothing is lost: correct the name, or leave it out, and start again."
                )

    def warn_of_missing(self) -> None:
        """Warn of each field that no record has had, once in a run."""
        for field in self._missing:
            if field.path in self._near and field not in self._warned:
                self._warned.add(field)
                near = min(self._near[field.path], default=None)
                logger.warning("%s. %s", _complaint(field), f"Is it {near!r}?" if near else "Check its spelling.")

    def _search_lines(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            self.note(sightings_in(b"".join(lines), self.sought))

    def _leaks(self, path: str, dropped: NamedField) -> bool:
        """Whether this near field is delivered without having been chosen by name."""
        shape = self._shape
        is_flattened = path.startswith(f"{dropped.path}.")
        is_delivered = shape.keeps(path) if is_flattened else bool(shape.places_of(path))
        return is_delivered and path not in shape.chosen


def _complaint(field: NamedField) -> str:
    return f"{field.setting} names the field {field.path!r}, which no record has had"
