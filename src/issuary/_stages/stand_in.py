"""Acting for a stage that is not running, with that stage's stored settings."""

import logging

from issuary._engine.blocks.ids import NoId
from issuary._engine.run import Report
from issuary._engine.source import Source
from issuary._rounds.caller import Caller
from issuary._signals import Stopped
from issuary._stages.assembly import folder_sink, policy_for, run_plan
from issuary._stages.plan import HAS_ROUND_HOOK, plan_of
from issuary._stages.process import may_fork
from issuary._stages.settings import AnySettings, Settings
from issuary._state.heartbeat import read_beat
from issuary._state.layout import Layout
from issuary._state.rounds import RoundReport
from issuary._state.states import State
from issuary._storage.paths import bucket_of
from issuary.errors import StageBusyError

logger = logging.getLogger("issuary")


class TrackerCaller(Caller):
    """Runs a stage that may have a `snapshot_folder` and other instances, and logs what it is told."""

    def __init__(self, settings: AnySettings) -> None:
        super().__init__()
        self._settings = settings

    def note_judged(self, reports: list[RoundReport], remarks: list[str]) -> None:
        for remark in remarks:
            logger.warning("%s", remark)

    def has_round_hook(self) -> bool:
        return bool(getattr(self._settings, HAS_ROUND_HOOK, False))

    def write_snapshot(self, state: State) -> None:
        from issuary._stages.snapshot import write_own_snapshot  # Few issuers need what this imports.

        write_own_snapshot(self._settings, state)

    def stand_in_for(self, state: State) -> None:
        stand_in_for(state)


def stand_in_for(state: State) -> Report | None:
    """Judge the stage's waiting rounds, and carry out the decisions that are stored for it.

    Return None if the stage is running, or if only its own script can write for it.
    """
    (layout, head), stored = state, state.head.rounds.settings
    if is_running(layout) or stored is None:
        return None
    settings = Settings(**stored).updated(
        id_field=stored["id_field"] or NoId(),
        output_folder=layout.output,
        state_folder=layout.root,
        stage_name=state.name,
        copy_to=[layout.path(copy.name) for copy in head.copies],
        remembered=head.options,
        standing_in_with=stored,
        partial=True,
        may_fork=may_fork(),
    )
    source = _NoInputs(state)
    plan = plan_of(settings, settings, source, layout.store)
    try:
        report = run_plan(plan, settings, source, policy_for(plan, TrackerCaller(settings)), folder_sink(plan, source))
    except StageBusyError:
        return None
    if report.stop_signal:
        raise Stopped
    return report


def is_running(layout: Layout) -> bool:
    """Whether a stage in a bucket has a live heartbeat. There is no lock there, so a second copy would stop it."""
    beat = read_beat(layout) if bucket_of(layout.folder) else None
    return bool(beat and beat.state == "running" and not beat.is_silent)


class _NoInputs(Source):
    """A source without inputs. It changes nothing that the state says about them, and ends no round."""

    def __init__(self, state: State) -> None:
        layout, head = state
        self.has_stamps, self.keeps_history = head.stamps, head.keeps_ids
        self.folder = layout.path(head.input) if head.input else None

    def some_are_waiting(self, cycle_read_all: bool) -> bool:
        return True

    def retire(self, names: list[str]) -> None:
        pass
