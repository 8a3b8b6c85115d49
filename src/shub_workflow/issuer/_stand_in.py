"""Acting for a stage that is not running, with that stage's stored settings."""

from collections.abc import Iterable
from typing import Any

from issuary._engine.blocks.ids import NoId
from issuary._engine.reader import Reader
from issuary._engine.state.counters import Ledger
from issuary._engine.state.heartbeat import read_beat
from issuary._engine.state.layout import Layout
from issuary._engine.state.states import State
from issuary._storage import Stores
from issuary._storage.paths import bucket_of
from issuary.errors import StageBusyError
from shub_workflow.issuer._standalone import Standalone
from shub_workflow.issuer._types import InputSource


def stand_in_for(state: State, issuer: type) -> Ledger | None:
    """Judge the stage's waiting rounds, and carry out the decisions that are stored for it. Return the counts.

    None if the stage is running, or if only its own script can write for it. `issuer` is `IssuerScript`, which cannot
    be imported here.
    """
    if is_running(state.layout) or state.head.rounds.settings is None:
        return None
    stage = type("StandIn", (_StandingIn, issuer), {})(state)
    try:
        stage.run()
    except StageBusyError:
        return None
    if not stage._stage_driver.run or stage.was_stopped:
        raise KeyboardInterrupt
    ledger: Ledger = stage._stage_driver.ledger
    return ledger


def is_running(layout: Layout) -> bool:
    """Whether a stage in a bucket has a live heartbeat. There is no lock there, so a second copy would stop it."""
    beat = read_beat(layout) if bucket_of(layout.folder) else None
    return bool(beat and beat.state == "running" and not beat.is_silent)


class _NoInputs(Reader):
    """A reader without inputs. It changes nothing that the state says about them, and ends no round."""

    def __init__(self, state: State) -> None:
        layout, head = state
        self.has_stamps, self.keeps_history = head.stamps, head.keeps_ids
        self.folder = layout.path(head.input) if head.input else None

    def some_are_waiting(self, cycle_read_all: bool) -> bool:
        return True

    def retire(self, names: list[str]) -> None:
        pass


class _StandingIn(Standalone):
    """A mixin for an issuer that has no inputs, and one cycle."""

    _is_stand_in = True
    was_stopped = False

    def __init__(self, state: State) -> None:
        layout, head = self._state = state
        settings = head.rounds.settings or {}
        vars(self).update(settings, id_field=settings["id_field"] or NoId(), _remembered_options=head.options)
        self.output_folder, self.state_folder, self.stage_name = layout.output, layout.root, state.name
        self.copy_to = [layout.path(copy.name) for copy in head.copies]
        self._settings_as_stored = settings
        super().__init__(["--partial"])

    def _loop_cut_short(self, error: BaseException) -> None:
        self.was_stopped = True
        super()._loop_cut_short(error)

    def get_new_inputs(self) -> Iterable[tuple[InputSource, tuple[()]]]:
        return []

    def process_input(self, inputsrc: InputSource, args: tuple[()], /) -> bool:
        return False

    def _make_reader(self, store: Stores) -> Any:
        return _NoInputs(self._state)
