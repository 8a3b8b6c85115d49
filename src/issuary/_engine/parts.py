"""What a stage's state is made of."""

from typing import NamedTuple, Protocol

from issuary._engine.config import StageConfig
from issuary._state.claim import HeadFile
from issuary._state.head import Head


class Stored(Protocol):
    """Something that a commit stores."""

    def store_in(self, head: Head) -> None:
        """Write any new files, and fill in its own fields of the next head. Others do so at the same time."""


class Undoable(Protocol):
    """Something that can go back to a savepoint."""

    def savepoint(self) -> None: ...

    def rollback(self) -> None: ...


class Part(Stored, Undoable, Protocol):
    """A part of a stage's state. It rolls back and commits with all the others."""


class Claim(NamedTuple):
    """A state that this run has just claimed."""

    config: StageConfig
    head_file: HeadFile
    real_head: Head
    """The head to load from. In a dry run it is that of the real stage, and not that of `head_file`."""
    scratch: str
    """A local folder that goes with the run."""
