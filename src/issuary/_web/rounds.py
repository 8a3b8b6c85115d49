"""The views of rounds: all sources, one source over time, and one round. And a person's decision on a round."""

import threading
from statistics import median
from typing import Any, NamedTuple

import msgspec
from starlette.exceptions import HTTPException

from issuary._local.api.replies import whole_number
from issuary._pipeline.plan import Instance
from issuary._rounds.archive import by_source, stored_reports
from issuary._rounds.checks.usual import baseline_among
from issuary._rounds.decisions import Action
from issuary._rounds.reporting import standing_of, trouble_with
from issuary._state.rounds import FileRef, RoundReport, for_others
from issuary._state.states import read_state
from issuary._storage import Stores
from issuary._web.commands import output_of
from issuary._web.plots import MOST_LINES
from issuary._web.replies import ROWS_ON_A_PAGE, Query, parsed, start_in
from issuary._web.stages import Stages

_ROUNDS_IN_A_ROW = 14
_OPTIONS = {"release": [], "discard": ["--discard"], "accept": ["--accept"]}


class _DecisionRequest(msgspec.Struct, forbid_unknown_fields=True):
    """What is to happen to one round."""

    instance: str
    round: int
    source: str
    action: Action


class _InstanceReports(NamedTuple):
    """The reports of one instance."""

    instance: Instance
    archive: FileRef | None
    sources: dict[str, list[RoundReport]]
    in_doubt: set[tuple[int, str]]

    def standing(self, report: RoundReport) -> dict[str, Any]:
        """The round's label and colour. A failure no longer needs a person once a later round has made up for it."""
        is_in_doubt = (report.round, report.source) in self.in_doubt
        label = standing_of(report)
        if report.outcome == "released" or (report.is_accepted and not report.passed):
            tone = "done"
        elif report.outcome != "published":
            tone = "plain"
        else:
            tone = "good" if report.verdict == "ok" else "warning"
        return {"round": report.round, "label": label, "tone": "bad" if is_in_doubt else tone, "in_doubt": is_in_doubt}

    def described(self, report: RoundReport) -> dict[str, Any]:
        standing = self.standing(report)
        trouble = trouble_with(report) if standing["in_doubt"] else None
        fields: dict[str, Any] = msgspec.to_builtins(for_others(report))
        return fields | standing | {"instance": self.instance.name, "trouble": trouble}


class RoundViews:
    """The views of rounds. The heads are read once for each snapshot, and reports only when they change."""

    def __init__(self, store: Stores, stages: Stages) -> None:
        self._store, self._stages = store, stages
        self._stored: dict[str, _InstanceReports] = {}
        self._read_for = 0.0
        self._turn = threading.Lock()

    def _all(self) -> dict[str, _InstanceReports]:
        with self._turn:
            if (snapshot := self._stages.snapshot()).at != self._read_for:
                found = self._store.each(self._read, [one for one in snapshot.pipeline.instances if one.state])
                self._stored = {one.instance.name: one for one in found if one}
                self._read_for = snapshot.at
            return self._stored

    def _read(self, instance: Instance) -> _InstanceReports | None:
        if not (state := read_state(self._store, instance.state)):
            return None
        rounds, earlier = state.head.rounds, self._stored.get(instance.name)
        is_known = earlier and earlier.archive == rounds.reports
        sources = earlier.sources if earlier and is_known else by_source(stored_reports(state))
        return _InstanceReports(
            instance, rounds.reports, sources, {(one.round, one.source) for one in rounds.in_doubt()}
        )

    def _of_source(self, instance: str, source: str) -> tuple[_InstanceReports, list[RoundReport]]:
        if not (stored := self._all().get(instance)) or source not in stored.sources:
            raise HTTPException(404, f"{instance} has no round of that source.")
        return stored, stored.sources[source]

    def listing(self, query: Query) -> dict[str, Any]:
        """A row for each source of each instance. Those that need a person come first, and then those with changes."""
        start, stage = start_in(query), query.get("stage")
        text = query.get("text", "").casefold()
        with_rounds = [stored for stored in self._all().values() if stored.sources]
        troubled = {(stored.instance.name, source) for stored in with_rounds for _, source in stored.in_doubt}
        found = [
            (stored, reports)
            for stored in with_rounds
            for source, reports in sorted(stored.sources.items())
            if stage in (None, stored.instance.stage) and text in source.casefold()
        ]
        found.sort(key=lambda one: ((one[0].instance.name, one[1][0].source) not in troubled, not one[1][-1].changes))
        rows = [
            stored.described(reports[-1])
            | {"recent": [stored.standing(report) for report in _recent_or_in_doubt(stored, reports)]}
            for stored, reports in found[start : start + ROWS_ON_A_PAGE]
        ]
        stages = list(dict.fromkeys(stored.instance.stage for stored in with_rounds))
        return {"rows": rows, "total": len(found), "start": start, "stages": stages}

    def source(self, query: Query) -> dict[str, Any]:
        stored, reports = self._of_source(query.get("instance", ""), query.get("source", ""))
        names = dict.fromkeys(name for report in reports for name in report.filled)
        filled = {name: [report.filled.get(name, 0) for report in reports] for name in names}
        unsteady = sorted(filled, key=lambda name: min(filled[name]) - max(filled[name]))[:MOST_LINES]
        lines = [{"name": name, "values": filled[name]} for name in names if name in unsteady]
        rounds = [stored.described(report) | {"filled": None} for report in reports]
        return {"rounds": rounds, "filled": {"lines": lines, "others": len(names) - len(lines)}}

    def round(self, query: Query) -> dict[str, Any]:
        stored, reports = self._of_source(query.get("instance", ""), query.get("source", ""))
        number = whole_number(query.get("round"), "round")
        if not (report := next((report for report in reports if report.round == number), None)):
            raise HTTPException(404, f"The report of round {number} of that source is not stored.")
        baseline = baseline_among([earlier for earlier in reports if earlier.round < number])
        names = dict.fromkeys(name for one in (report, *baseline) for name in one.filled)
        usual = baseline and {
            "records": median(earlier.records for earlier in baseline),
            "filled": {name: median(earlier.filled.get(name, 0) for earlier in baseline) for name in names},
        }
        return stored.described(report) | {"usual": usual or None, "fields": list(names)}

    def decide(self, body: bytes) -> dict[str, str]:
        """Run `issuary release`, since a stage that carries out the decision needs a process to itself."""
        decision = parsed(body, _DecisionRequest)
        stored, _ = self._of_source(decision.instance, decision.source)
        chosen = f"--round={decision.round}", f"--source={decision.source}"
        message = output_of("release", stored.instance.state, *chosen, *_OPTIONS[decision.action])
        self._stages.look_again()
        return {"message": message}


def _recent_or_in_doubt(stored: _InstanceReports, reports: list[RoundReport]) -> list[RoundReport]:
    older = [report for report in reports[:-_ROUNDS_IN_A_ROW] if (report.round, report.source) in stored.in_doubt]
    return older + reports[-_ROUNDS_IN_A_ROW:]
