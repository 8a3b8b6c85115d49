"""`issuary cat` when it only prints. That needs no stage, so the first records come at once and none touches a disk."""

import argparse
import os
import re
import sys
from collections.abc import Iterable
from contextlib import closing
from itertools import groupby
from operator import attrgetter

import numpy as np

from issuary._cli.browsing import browser_for, settings_in
from issuary._engine.blocks.block import InputPart, Origin, Rules, Text
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.read_ahead import ReadAhead
from issuary._engine.checks.named_fields import NamedFields
from issuary._engine.config import ONE_QUEUE
from issuary._engine.rejects.judging import Keeping, Rejects
from issuary._engine.rejects.loose import keep_loose
from issuary._exit_statuses import CLEAN, FAILURE, FINISHED_WITH_FAULTS
from issuary._settings import value_of
from issuary._sinks.one_file import write_all
from issuary._sources.browsing import Stretch
from issuary._sources.pipes import widen
from issuary._stages.file_config import shape_of
from issuary._stages.named_fields import named_fields
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores
from issuary._wording import counted, printable

_STEERS_A_TERMINAL = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def print_records(args: argparse.Namespace) -> int:
    settings = settings_in(args)
    shape = shape_of(settings, has_stamps=False)
    with temporary_folder() as scratch, closing(Rejects(scratch, Keeping.IN_STATE, ())) as rejects:
        browser = browser_for(args, scratch)
        named = NamedFields(named_fields(settings, shape, [], has_own_writer=False), shape)
        printer = _Printer(Rules((), value_of(settings, "required_fields"), ONE_QUEUE, shape), rejects, named)
        try:
            for name, stretches in groupby(ReadAhead(browser.stretches(), 2), attrgetter("name")):
                printer.print_input(name, stretches)
        finally:
            for path in rejects.journal.hand_over():
                kept = keep_loose(Stores(), [path])
                print(printable(f"Rejected {counted(printer.rejected, 'record')}, kept in {kept}"), file=sys.stderr)
    named.warn_of_missing()
    if browser.unusable or printer.rejected:
        return FINISHED_WITH_FAULTS if printer.printed else FAILURE
    return CLEAN


class _Printer:
    """Judges and shapes each record as a stage would."""

    def __init__(self, rules: Rules, rejects: Rejects, named: NamedFields) -> None:
        self.printed = self.rejected = 0
        self._rules, self._rejects, self._named = rules, rejects, named
        widen(1)

    def print_input(self, name: str, stretches: Iterable[Stretch]) -> None:
        self._rejects.begin(name)
        try:
            for stretch in stretches:
                self._print(stretch)
        finally:
            self._rejects.log()

    def _print(self, stretch: Stretch) -> None:
        part = InputPart(Origin(stretch.name))
        block = parse_declared([Text(part, stretch.data)], self._rules._replace(sought=self._named.sought))
        self._named.note(block.summary.sightings)
        self._named.refuse_misspelt()
        for rejection in part.rejections:
            self._rejects.add(rejection._replace(line=(rejection.line or 1) + stretch.first_line - 1))
        self.printed += part.records
        self.rejected += len(part.rejections)
        shape = self._rules.shape
        is_unchanged = part.records == part.lines and not (shape.changes_records or shape.changes_names)
        lines = stretch.data if is_unchanged else block.final_lines(np.arange(part.records))
        if os.isatty(1):
            lines = _STEERS_A_TERMINAL.sub(lambda found: b"\\u%04x" % found[0][-1], lines)
        write_all(1, lines)
