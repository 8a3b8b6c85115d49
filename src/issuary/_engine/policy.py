"""The policy: which of a stage's records are repeats. It sees keys, and knows no queue or file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from issuary._engine.blocks.block import Keys
from issuary._engine.blocks.key_columns import KeyColumn
from issuary._engine.blocks.pool import BlockRef
from issuary._engine.parts import Claim, Part
from issuary._formats.shape import Shape
from issuary._formats.spans import Mask, Positions, Spans


class Decision(NamedTuple):
    """What a policy makes of a block's records."""

    is_repeat: Mask
    amendments: Spans | None = None
    """For each record, what it adds to the queued record of its id if it is a repeat. That may be empty."""


class Policy:
    """The base of all policies. Blocks and single records come in input order."""

    uses_history = True
    """Whether the stage remembers ids for it. Otherwise every id counts as new."""
    key_columns: tuple[KeyColumn[Any], ...] = ()
    """What `decide` needs of each record, besides its id and its source."""

    def decide(self, keys: Keys, are_new: Mask) -> Decision:
        """Decide on a block. `are_new` marks the first record of each id that the history lacks.

        This must change nothing, as it is also called to try records against the columns of a table.
        """
        raise NotImplementedError

    def is_repeat(self, item: Any, is_new: bool) -> bool:
        """Decide on a single record, as `decide` would."""
        raise NotImplementedError

    def amendment_of(self, item: Any) -> bytes:
        """Return what a single record adds to the queued record of its id, if it is a repeat."""
        return b""

    # For a policy that has state

    def open(self, claim: Claim) -> Sequence[Part]:
        """Load the policy's state. Return its parts, which then roll back and commit with the stage."""
        return ()

    @property
    def reading_columns(self) -> tuple[KeyColumn[Any], ...]:
        """The key columns of records as they are read. `note` and `hold` may need more than `decide` does."""
        return self.key_columns

    def note(self, keys: Keys, counts: list[int]) -> None:
        """Take note of records that were read. `counts` has their number for each of `keys.sources`."""

    def note_one(self, item: Any, item_id: str, source: str) -> None:
        """Take note of a single record that was read."""

    # For a policy that cannot decide on a record as it is read

    held_shape: Shape | None = None
    """If this is set, records go to `hold` in this shape. The policy later gives them to `Admission.queue`."""

    def hold(self, block: BlockRef, positions: Positions, keys: Keys) -> None:
        """Keep the block's records at these positions, whose keys are `keys`."""
        raise NotImplementedError
