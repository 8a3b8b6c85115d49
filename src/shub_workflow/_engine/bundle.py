"""Small files, read as one block. What a block costs besides its records would otherwise outweigh them."""

from collections.abc import Callable, Iterator

from shub_workflow._engine.file_reader import End, Event, Lines, Member, Start
from shub_workflow._engine.head import Receipt
from shub_workflow._formats.lines import tidy_lines
from shub_workflow._storage import Entry
from shub_workflow.errors import InputError

FEWEST_FILES = 8
_MOST_FILES = 256
_MOST_STORED_BYTES = 512 << 10
_MOST_PLAIN_BYTES = 16 * _MOST_STORED_BYTES


def bundles_among(entries: list[Entry], may_join: Callable[[Entry], bool]) -> Iterator[list[str]]:
    """Runs of small files that follow one another."""
    run: list[str] = []
    size = 0
    for entry in entries:
        joins = entry.size <= _MOST_STORED_BYTES // FEWEST_FILES and may_join(entry)
        if not joins or size + entry.size > _MOST_STORED_BYTES or len(run) == _MOST_FILES:
            if len(run) >= FEWEST_FILES:
                yield run
            run, size = [], 0
        if joins:
            run.append(entry.path)
            size += entry.size
    if len(run) >= FEWEST_FILES:
        yield run


def read_bundle(paths: list[str], read: Callable[[str], Iterator[Event]]) -> Iterator[Event]:
    """One `Lines` with its `members`. An `InputError` means that the files are to be read one by one."""
    blocks: list[bytes] = []
    members: list[Member] = []
    size = lines = 0
    yield Start(0, False)
    for path in paths:
        for event in read(path):
            if isinstance(event, Lines):
                blocks.append(tidy_lines(bytes(event.data)))
                size, lines = size + len(blocks[-1]), lines + blocks[-1].count(b"\n")
                if size > _MOST_PLAIN_BYTES:
                    raise InputError("the files hold too much for one block")
            elif isinstance(event, End):
                members.append(Member(path, lines, event.receipt_after(lines, ends_in_reject=False)))
                lines = 0
    yield Lines(memoryview(b"".join(blocks)), sum(member.receipt.size for member in members), members)
    yield End(Receipt(""))
