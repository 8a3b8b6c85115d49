"""What rounds need to know of whoever runs the stage, and what they tell it."""

from issuary._state.rounds import RoundReport
from issuary._state.states import State


class Caller:
    """Runs a stage for one cycle, and keeps what it is told. A script that loops has a subclass."""

    name = "The stage"
    """What an error calls the stage."""

    def __init__(self) -> None:
        self.judged: list[RoundReport] = []
        """The rounds that this run has judged."""
        self.remarks: list[str] = []
        """What the stage's owner should know of them, although it needs no person."""

    def loops(self) -> bool:
        """Whether more cycles may follow."""
        return False

    def is_told_when_to_close(self) -> bool:
        """Whether an end mark says when the stage's input is complete."""
        return False

    def needs_marks(self) -> bool:
        """Whether the stage goes on for ever, and nothing but the marks of earlier stages would end its rounds."""
        return False

    def note_judged(self, reports: list[RoundReport], remarks: list[str]) -> None:
        self.judged += reports
        self.remarks += remarks

    def has_round_hook(self) -> bool:
        """Whether the stage's script wants to be told of each round."""
        return False

    def on_round_end(self, report: RoundReport) -> None:
        """Tell the script of a round that has been committed."""

    def write_snapshot(self, state: State) -> None:
        """Write a snapshot of the known records, for a stage that has a `snapshot_folder`."""
        raise NotImplementedError

    def stand_in_for(self, state: State) -> None:
        """Judge the waiting rounds of another instance of the stage, which has closed."""
        raise NotImplementedError
