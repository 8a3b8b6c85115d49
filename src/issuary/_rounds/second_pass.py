"""The second pass over gathered records: choose one for each id, compare it, and queue what is to be written.

Workers get the parcels a few ahead, and the owner takes their blocks in order.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from issuary._engine.blocks.block import Block, Text
from issuary._engine.config import FrontEnd
from issuary._engine.rejects.judging import Rejection
from issuary._engine.run import Run
from issuary._formats.spans import Mask, Positions
from issuary._rounds.gathered import Gathered, Selection
from issuary._rounds.known.packs import Frames
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.policies.change_lines import chosen_text, gone_text, repacked
from issuary._rounds.policies.changes import ChangesOf, TrackChanges, count_changes
from issuary._rounds.policies.keep_best import rivalry_among
from issuary._rounds.repeats import Repeats
from issuary._signals import stop_request


class _MadeLines(NamedTuple):
    """Lines to be queued, and a function that is then told of the findings, and of which lines were taken."""

    make_text: Callable[[], Text]
    then: Callable[[Any, Mask], None] = lambda findings, were_taken: None


class SecondPass:
    """Queues gathered records. That is a part of the current work, and is undone with it."""

    def __init__(self, run: Run, rounds: OpenRounds, changes_of: ChangesOf) -> None:
        self._run, self._rounds, self._changes_of = run, rounds, changes_of

    def winners(self, gathered: Gathered) -> None:
        """Queue the best record of each id. With `keep = "first"` that is left to the history of ids."""
        gathering, wins = self._rounds.config.gathering, np.ones(gathered.total, bool)
        if gathering and gathering.keep not in (None, "first"):
            keys = (selection.keys.rows for selection in gathered.selections())
            wins = rivalry_among(keys, gathered.total, gathering.keep, self._rounds.files).wins
        self._take(_MadeLines(partial(chosen_text, *winners[:2])) for winners in self._without_losers(gathered, wins))

    def changes(self, gathered: Gathered, repeats: Repeats, are_latest: bool) -> None:
        """Queue the winners that are new or changed, and learn them."""
        stage, gathering = self._run.stage, self._rounds.config.gathering
        assert gathering
        tracking = TrackChanges(
            self._rounds.known, stage.ledger, self._changes_of, gathering, stage.config.output, are_latest
        )

        def steps() -> Iterator[_MadeLines]:
            for winners in self._without_losers(gathered, repeats.wins):
                # Such an id was counted as unchanged when its first record came. That one is now the repeat.
                overtaken = winners.keys.rows["source"][repeats.follows_same[winners.numbers]]
                count_changes(stage.ledger, self._changes_of, "unchanged", winners.keys.sources, overtaken, -1)
                stage.ledger.count_repeats(winners.keys.sources, np.bincount(overtaken).tolist())
                if comparing := tracking.comparing(winners):
                    yield _MadeLines(comparing.make_text, partial(tracking.learn, comparing))

        self._rounds.known.mark_rejected()
        self._take(steps())
        self._rounds.known.finish_adding()

    def removals(self, going: Iterator[Positions], forget: Callable[[Positions], None]) -> None:
        """Queue the known records of these handles as gone, and `forget` those that are not rejected."""
        known, ledger, output = self._rounds.known, self._run.stage.ledger, self._run.config.output

        def remove(handles: Positions, _: None, were_taken: Mask) -> None:
            ledger.balance.created += len(handles)
            count_changes(ledger, self._changes_of, "gone", known.sources, known.rows_at(handles[were_taken])["source"])
            forget(handles[were_taken])

        def steps() -> Iterator[_MadeLines]:
            for handles in going:
                rows = known.rows_at(handles)
                yield _MadeLines(partial(gone_text, known.paths_for(rows), rows, output), partial(remove, handles))

        known.mark_rejected()
        self._take(steps())

    def tidy(self) -> None:
        """Rewrite the packs and the runs in which too much is dead."""
        known, pool = self._rounds.known, self._run.stage.pool

        def start(handles: Positions) -> tuple[Positions, Callable[[], Frames]]:
            rows = known.rows_at(handles)
            return handles, pool.run(repacked, known.paths_for(rows), rows).result

        known.finish_adding()
        if packs := known.wasteful_packs():
            for handles, frames in pool.ahead(map(start, known.in_pack_order(None, packs))):
                rows, marks = known.rows_at(handles), known.marks[handles]
                known.remove(handles)
                known.add(rows, marks, frames())
            known.finish_adding()

    def _without_losers(self, gathered: Gathered, wins: Mask) -> Iterator[Selection]:
        for selection in gathered.selections():
            if not (own := wins[selection.numbers]).all():
                losers = np.bincount(selection.keys.rows["source"][~own]).tolist()
                self._run.stage.ledger.count_repeats(selection.keys.sources, losers)
                selection = selection.take(own)
            if len(selection.positions):
                yield selection

    def _take(self, steps: Iterator[_MadeLines]) -> None:
        run, pool = self._run, self._run.stage.pool
        if run.handling.front_end is FrontEnd.ONE_BY_ONE:
            for step in steps:
                self._take_singly(step, step.make_text())
            return
        for step, block in pool.ahead(
            (step, pool.parse_made(step.make_text, run.admission.rules_for_made_lines())) for step in steps
        ):
            (part,) = block.summary().parts
            if run.admission.queue(block):
                self._finish(step, part.findings, part.lines, part.rejections)
            else:
                # A record does not fit its table. One by one, it can be rejected in its turn.
                self._take_singly(step, Text(part, block.call(Block.text_of, 0).result()))

    def _take_singly(self, step: _MadeLines, text: Text) -> None:
        self._finish(step, text.part.findings, text.data.count(b"\n"), self._run.parser.issue_made(text.data))

    def _finish(self, step: _MadeLines, findings: Any, lines: int, rejections: list[Rejection]) -> None:
        stop_request.check()
        were_taken = np.ones(lines, bool)
        for rejection in rejections:
            were_taken[(rejection.line or 1) - 1] = False
            self._run.stage.rejects.add(rejection._replace(line=None))
        self._run.stage.ledger.balance.rejected += len(rejections)
        step.then(findings, were_taken)
        self._run.heartbeat.note_progress()
