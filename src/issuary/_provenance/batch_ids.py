"""The ids of the records in a published file, which may have renamed fields and no stamp."""

import os
from collections.abc import Iterator
from itertools import chain

from issuary._engine.blocks.ids import IdFields
from issuary._engine.clean_ids import from_stored
from issuary._engine.files.reading import line_blocks, read_file
from issuary._formats.formulas import unguarded
from issuary._formats.options import OF_OWN_FILES
from issuary._formats.reading import is_table
from issuary._formats.records import Record, decode_record
from issuary._formats.shape import CHANGE
from issuary._pipeline.order import is_inside
from issuary._state.states import State, states_writing_to
from issuary._storage.paths import canonical
from issuary.errors import ConfigurationError, InputError, RecordError


def folders_of(state: State) -> list[str]:
    return [state.layout.output, *(state.layout.path(copy.name) for copy in state.head.copies)]


def ancestry(state: State, others: list[State]) -> list[State]:
    """The stage, one that fills its input folder, one that fills that one's, and so on."""
    line = [state]
    while line[-1].head.input:
        drained = line[-1].layout.path(line[-1].head.input)
        writers = [other for other in others if drained in folders_of(other)]
        writers = writers or states_writing_to(state.layout.store, drained)
        if not (new := [one for one in writers if all(one.layout.folder != known.layout.folder for known in line)]):
            break
        line.append(new[0])
    return line


def id_maker(line: list[State]) -> int:
    """The position of the stage that makes the ids of the first. Those in between take them from the stamp `id`."""
    makes = (not (state.head.id_fields == ["id"] and before.head.stamps) for state, before in zip(line, line[1:]))  # noqa: B905, RUF007
    return next((position for position, does in enumerate(makes) if does), len(line) - 1)


def maker_of_ids(state: State, others: list[State]) -> State:
    """The stage that makes this stage's ids: itself, or an earlier one whose stamp `id` it takes."""
    line = ancestry(state, others)
    return line[id_maker(line)]


def _as_written(path: str, stages: list[State]) -> str | None:
    """The name of a field after each of the stages has renamed it. None if another field has taken its name."""
    for state in stages:
        titles = state.head.titles
        if name := next((name for name in titles if path == name or path.startswith(f"{name}.")), None):
            path = titles[name] + path[len(name) :]
        elif path in titles.values():
            return None
    return path


def _ways_to_ids(asker: State, writer: State, others: list[State]) -> list[IdFields]:
    """The fields in which the writer's files may have the asker's ids, the surest first."""
    maker, of_writer = maker_of_ids(asker, others), ancestry(writer, others)
    # The slots of a stage, and stages with one output, are alike in this.
    outputs = [state.layout.output for state in of_writer]
    last = outputs.index(maker.layout.output) if maker.layout.output in outputs else len(outputs) - 1
    passed = of_writer[: last + 1][::-1]
    ways = []
    has_same_ids = id_maker(of_writer) >= last
    if maker.head.stamps and has_same_ids and (stamp := _as_written("id", passed)):
        ways.append(IdFields(stamp))
    names = [_as_written(name, passed) or "" for name in maker.head.id_fields or ()]
    if names and all(names):
        ways.append(IdFields(names, from_stored(maker.head.cleaning)))
    return ways or [IdFields("id")]


def change_field_of(writer: State, others: list[State]) -> str | None:
    """What the writer's files call `_change`."""
    return _as_written(CHANGE, ancestry(writer, others)[::-1])


def ids_in(asker: State, writer: State, others: list[State], path: str) -> Iterator[str]:
    """The ids by which `asker` knows the records of a file of `writer`."""
    return (item_id for item_id, _ in records_in(asker, writer, others, path))


def records_in(
    asker: State, writer: State, others: list[State], path: str, clue: bytes = b""
) -> Iterator[tuple[str, Record]]:
    """The records of a file of `writer`, each after the id by which `asker` knows it. Lines without `clue` are skipped.

    A table gives each record twice, with and without a guard against formulas, as an apostrophe may be the id's own.
    """
    *surer, last = _ways_to_ids(asker, writer, others)

    def id_of(record: Record) -> str:
        return next((way for way in surer if way.names[0] in record), last).of(record)

    try:
        lines = chain.from_iterable(line_blocks(read_file(asker.layout.store, path, None, OF_OWN_FILES)))
        for record in (decode_record(line) for line in lines if clue in line and line.strip()):
            yield id_of(record), record
            if is_table(path):
                yield id_of({name: unguarded(text) for name, text in record.items()}), record
    except (InputError, RecordError) as error:
        raise ConfigurationError(f"The ids of {path} cannot be read: {error}. Give the ids instead.") from None


def ids_for(states: list[State], paths: list[str]) -> list[list[str]]:
    """For each stage, the ids by which it knows the records of these files."""

    def writer_of(path: str) -> State | None:
        real = canonical(path)
        writers = [state for state in states if any(is_inside(real, folder) for folder in folders_of(state))]
        return next(iter(writers or states_writing_to(states[0].layout.store, os.path.dirname(real))), None)

    writers = {path: writer_of(path) for path in paths}
    # A stage that remembers nothing must not stand in the way, if the files lack the fields of its id.
    asked = [state for state in states if state.head.ids or state.head.loaded_ids or state.head.known.runs] or states
    return [
        [item_id for path in paths for item_id in ids_in(state, writers[path] or state, states, path)]
        if any(state is other for other in asked)
        else []
        for state in states
    ]
