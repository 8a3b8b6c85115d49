"""The known records of stages that track changes, as one input."""

from collections.abc import Iterator

from issuary import _clock
from issuary._engine.files.reading import End, Event, Lines, Start
from issuary._engine.source import Source, Waiting
from issuary._formats.shape import Shape
from issuary._rounds.known.known import Known
from issuary._rounds.known.lines import as_crawled
from issuary._rounds.known.packs import lines_at
from issuary._state.head import Head, Receipt
from issuary._state.state_files import StateFiles
from issuary._state.states import State, keeping_up

NAME = "the known records"


def _routing_fields(head: Head) -> list[str]:
    """Return the fields that a snapshot needs to find each record's file."""
    return ["source", *(["id"] if head.stamps else head.id_fields or ())]


def undelivered_fields(head: Head) -> list[str]:
    """Return the fields that a state's records may have when they are read, and that its stage does not deliver."""
    shape = Shape(head.known.chosen, head.known.dropped)
    return [*shape.dropped, *(name for name in _routing_fields(head) if not shape.places_of(name))]


class KnownRecords(Source):
    """Reads the known records as a single input, so that a snapshot is written wholly or not at all."""

    has_stamps = False
    is_one_delivery = has_lines = lists_inputs = True

    def __init__(self, states: list[State]) -> None:
        self._states, self._opened = states, list[Known]()

    def stage_name(self, output: str) -> str:
        return "snapshot"

    def list_inputs(self) -> list[str]:
        """Fetch and check all that is to be read."""

        def opened(state: State) -> Known:
            known = Known(StateFiles(state.layout, self._run.scratch), state.head.known)
            known.fetch_packs()
            return known

        self._opened = [keeping_up(state, opened) for state in self._states]
        size = sum(pack.plain_bytes for state in self._states for pack in state.head.known.packs.values())
        self._run.expect([Waiting(NAME, size, _clock.now())], 1)
        return [NAME]

    def is_done(self, name: str) -> bool:
        return False

    def read(self, name: str) -> Iterator[Event]:
        yield Start()
        for known, (_, head) in zip(self._opened, self._states, strict=True):
            chosen = (*head.known.chosen, *_routing_fields(head)) if head.known.chosen else ()
            shape = Shape(chosen, has_stamps=False)
            for handles in known.in_pack_order(None):
                rows = known.rows_at(handles)
                lines = b"\n".join([*map(as_crawled, lines_at(known.paths_for(rows), rows)), b""])
                yield Lines(memoryview(shape.with_kept_fields(lines)))
        yield End(Receipt(""))

    def retire(self, names: list[str]) -> None:
        self.forget(names)
