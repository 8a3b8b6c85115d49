"""How the log, the alerts and the script are told of rounds that have ended."""

import logging
import time

from issuary._alerts import Alert, AlertError, Destination, deliver
from issuary._engine.rounds.reporting import remarks_on, trouble_with
from issuary._engine.run import Run
from issuary._engine.state.rounds import RoundReport, for_others
from issuary._engine.state.states import read_state
from issuary._settings import value_of
from issuary._storage.paths import shown
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._script import Script

logger = logging.getLogger("shub_workflow.issuer")

_PAUSE_AFTER_FAILED_ALERT_SECS = 300
_MOST_TOLD_AT_ONCE = 20


class RoundNews:
    """Each round is told at least once, as it leaves the state only with the commit that follows."""

    def __init__(self, script: Script, run: Run, alerts: list[Destination], is_dry_run: bool) -> None:
        self._script, self._run, self._alerts, self._is_dry_run = script, run, alerts, is_dry_run
        self._leaves_untold = getattr(script, "_has_round_hook", False)
        """Set if a command acts for a script that has `on_round_end`. The script's next run calls that hook."""
        self._logged: list[RoundReport] = []
        self._next_alert_at = 0.0

    @property
    def has_listener(self) -> bool:
        script = self._script
        return bool(overridden(script, "on_round_end") or self._leaves_untold or value_of(script, "snapshot_folder"))

    def remark_on(self, reports: list[RoundReport]) -> None:
        compared = value_of(self._script, "compare_fields")
        earlier = self._run.stage.rounds.earlier()
        remarks = [remark for one in reports for remark in remarks_on(one, earlier.get(one.source, ()), compared)]
        for remark in _first_of(remarks):
            self._script._remark(remark)

    def tell(self) -> None:
        """Log and alert on the committed rounds that need a person, and call `on_round_end` for all."""
        run, script, layout = self._run, self._script, self._run.stage.layout
        state = run.stage.rounds.state
        if not (state.untold or state.unalerted):
            return
        unalerted, untold = state.unalerted, state.untold
        for report in [report for report in unalerted if report not in self._logged][:_MOST_TOLD_AT_ONCE]:
            logger.error("%s", self._with_remedy(report))
        self._logged = unalerted
        if self._is_dry_run:
            return
        is_alerted = bool(unalerted) and not script._is_stand_in and self._alert(unalerted)
        if value_of(script, "snapshot_folder") and any(report.is_delivered for report in untold):
            script._write_snapshot(read_state(layout.store, layout.folder))
        for report in () if self._leaves_untold else untold:
            script.on_round_end(for_others(report))
        state = run.intake.settle().rounds.state
        state.unalerted, state.untold = [] if is_alerted else unalerted, untold if self._leaves_untold else []
        run.commit(retire=False)

    def _alert(self, reports: list[RoundReport]) -> bool:
        if time.monotonic() < self._next_alert_at:
            return False
        title = f"A crawl for {shown(self._run.stage.layout.output)} looks broken"
        try:
            deliver(Alert(title, _first_of(list(map(self._with_remedy, reports)))), self._alerts)
        except AlertError as error:
            logger.error("%s It is kept, and is sent again later.", error)
            self._next_alert_at = time.monotonic() + _PAUSE_AFTER_FAILED_ALERT_SECS
            return False
        return True

    def _with_remedy(self, report: RoundReport) -> str:
        command = f"issuary release {shown(self._run.stage.config.real_layout.folder)}"
        if self._is_dry_run or not self._script._has_lasting_state:
            return trouble_with(report)
        if report.outcome == "held":
            return f"{trouble_with(report)} `{command}` publishes it, and with --discard drops it."
        return f"{trouble_with(report)} If the round is right, `{command} --accept` says so."


def _first_of(messages: list[str]) -> list[str]:
    if len(messages) <= _MOST_TOLD_AT_ONCE:
        return messages
    return [*messages[:_MOST_TOLD_AT_ONCE], f"And {len(messages) - _MOST_TOLD_AT_ONCE:,} more."]
