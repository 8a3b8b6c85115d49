"""The stages behind `issuary changes` and `issuary snapshot`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import cast

from issuary._engine.blocks.block import Origin, Part, Rules, Text
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.ids import all_to_utf8, fingerprints
from issuary._engine.config import Routing
from issuary._engine.state.states import State
from issuary._formats.lines import split_lines
from issuary._formats.records import decode_record
from issuary._formats.shape import Shape
from issuary._sources.crawl_files import CrawlFiles, Ids, Planning
from issuary.errors import RecordError
from shub_workflow.issuer._dedupe import DedupeJob, DedupeStage
from shub_workflow.issuer._snapshot import ARGUMENTS, Snapshotting, attributes_for
from shub_workflow.issuer._types import InputSource


class ChangesStage(DedupeStage):
    """The issuer that `issuary changes` runs."""

    track_changes = True
    _kind_of_reader = CrawlFiles

    def get_new_inputs(self) -> Iterable[tuple[InputSource, tuple[()]]]:
        driver = self._stage_driver
        assert driver.rounds
        rounds = driver.rounds
        planning = Planning(self._ids_in, lambda: rounds.end(None), bool(driver.options["partial"]))
        for entries in cast(CrawlFiles, self._files).crawls(planning):
            yield from self._as_inputs(entries)

    def _ids_in(self, lines: bytes) -> Ids:
        if self.explode_input_items:
            return fingerprints(all_to_utf8(list(self._ids_of_exploded(lines)))).high
        run = self._stage_driver.claimed_run()
        unrouted, shape = Routing(1, None, False, sys.maxsize, sys.maxsize), Shape(has_stamps=False)
        rules = Rules(run.config.id_fields, (), unrouted, shape, cleaning=run.stage.config.cleaning, were_gathered=True)
        return parse_declared([Text(Part(Origin("")), lines)], rules).summary.keys.fingerprints.high

    def _ids_of_exploded(self, lines: bytes) -> Iterator[str]:
        for line in split_lines(lines):
            with suppress(RecordError):
                yield from filter(None, map(self._issuer_records.id_of, self.explode_input_record(decode_record(line))))


def snapshot_of(states: list[State]) -> type[DedupeStage]:
    class SnapshotStage(Snapshotting, DedupeStage):
        """The issuer that `issuary snapshot` runs."""

        def __init__(self, job: DedupeJob) -> None:
            self.states = states
            job.attributes |= attributes_for(states, job.attributes)
            job.argv += ARGUMENTS
            super().__init__(job)

    return SnapshotStage
