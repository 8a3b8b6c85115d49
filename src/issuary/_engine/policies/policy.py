"""What every policy does."""

from typing import NamedTuple, Protocol

from issuary._engine.blocks.block import Keys
from issuary._engine.config import Routing
from issuary._engine.output.queues import Filled
from issuary._engine.output.spool import Placement
from issuary._formats.spans import Mask


class Decision(NamedTuple):
    """What became of a block's records. Those that have no piece are duplicates."""

    is_repeat: Mask
    placement: Placement
    filled: Filled


class Policy(Protocol):
    """Blocks and single records come in input order."""

    def decide(self, keys: Keys, routing: Routing) -> Decision:
        """Remember a block's ids, and give those of its records that are written a place in the queues."""

    def absorbs(self, item_id: str, keywords: object) -> bool:
        """For a single record that is a repeat: whether it ends here. `keywords` is its value of that field."""
