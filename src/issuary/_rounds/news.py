"""How the log, the alerts and the script are told of rounds that have ended."""

import logging
import time

from issuary._alerts import Alert, AlertError, Destination, deliver
from issuary._engine.run import Run
from issuary._rounds.caller import Caller
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.reporting import remarks_on, trouble_with
from issuary._state.head import head_of
from issuary._state.rounds import RoundReport, for_others
from issuary._state.states import State
from issuary._storage.paths import shown

logger = logging.getLogger("issuary")

_PAUSE_AFTER_FAILED_ALERT_SECS = 300
_MOST_TOLD_AT_ONCE = 20


class RoundNews:
    """Tells of each round at least once, as a round is pending until the commit that follows."""

    def __init__(self, run: Run, rounds: OpenRounds, caller: Caller, alerts: list[Destination]) -> None:
        self._run, self._rounds, self._config, self._caller, self._alerts = run, rounds, rounds.config, caller, alerts
        self._logged: list[RoundReport] = []
        self._next_alert_at = 0.0

    @property
    def has_listener(self) -> bool:
        return self._caller.has_round_hook() or self._config.writes_snapshots

    def remark_on(self, reports: list[RoundReport]) -> None:
        if not reports:
            return
        gathering, earlier = self._config.gathering, self._rounds.earlier()
        compared = gathering.comparison.compared if gathering and gathering.comparison else ()
        remarks = [remark for one in reports for remark in remarks_on(one, earlier.get(one.source, ()), compared)]
        self._caller.note_judged(reports, _first_of(remarks))

    def tell(self) -> None:
        """Log and alert on the committed rounds that need a person, and call `on_round_end` for all."""
        run, layout, state = self._run, self._run.config.layout, self._rounds.state
        unalerted, pending = state.unalerted, state.pending_reports
        if not (pending or unalerted):
            return
        for report in [report for report in unalerted if report not in self._logged][:_MOST_TOLD_AT_ONCE]:
            logger.error("%s", self._with_remedy(report))
        self._logged = unalerted
        if run.config.is_dry_run:
            return
        is_alerted = bool(unalerted) and not self._config.is_stand_in and self._alert(unalerted)
        if self._config.writes_snapshots and any(report.is_delivered for report in pending):
            self._caller.write_snapshot(State(layout, head_of(layout)))
        # A stand-in has no hook to call, so that is left to the script's next run.
        stay_pending = self._config.is_stand_in and self._caller.has_round_hook()
        for report in () if stay_pending else pending:
            self._caller.on_round_end(for_others(report))
        state = self._rounds.state
        state.unalerted, state.pending_reports = [] if is_alerted else unalerted, pending if stay_pending else []
        run.commit(retire=False)

    def _alert(self, reports: list[RoundReport]) -> bool:
        if time.monotonic() < self._next_alert_at:
            return False
        title = f"A crawl for {shown(self._run.config.layout.output)} looks broken"
        try:
            deliver(Alert(title, _first_of(list(map(self._with_remedy, reports)))), self._alerts)
        except AlertError as error:
            logger.error("%s It is kept, and is sent again later.", error)
            self._next_alert_at = time.monotonic() + _PAUSE_AFTER_FAILED_ALERT_SECS
            return False
        return True

    def _with_remedy(self, report: RoundReport) -> str:
        command = f"issuary release {shown(self._run.config.real_layout.folder)}"
        if self._run.config.is_dry_run or not self._run.config.has_lasting_state:
            return trouble_with(report)
        if report.outcome == "held":
            return f"{trouble_with(report)} `{command}` publishes it, and with --discard drops it."
        return f"{trouble_with(report)} If the round is right, `{command} --accept` says so."


def _first_of(messages: list[str]) -> list[str]:
    if len(messages) <= _MOST_TOLD_AT_ONCE:
        return messages
    return [*messages[:_MOST_TOLD_AT_ONCE], f"And {len(messages) - _MOST_TOLD_AT_ONCE:,} more."]
