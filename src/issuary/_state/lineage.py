"""What the head has of a stage's lineage: which inputs it read, and which files they may have gone into."""

from msgspec import Struct

from issuary._state.rounds import FileRef


class Reading(Struct, array_like=True, frozen=True):
    """One input as it was read. Without a name, it stands for rejected records that were retried."""

    name: str
    version: str = ""
    """For a file, the digest of its first `size` bytes."""
    size: int = 0


class Published(Struct, array_like=True):
    """A published batch. Each of its files is a pair: a folder of `copy_to` or an empty text, and a name in it."""

    records: int
    files: list[tuple[str, str]]


class Step(Struct, omit_defaults=True):
    """What one commit read, what one commit published, or what a redo withdrew."""

    day: int
    first: int
    """How many readings came before this step, which is also the number of its first reading."""
    period: int = 0
    """The number of the first reading since the stage last remembered no id."""
    read: list[Reading] = []
    round: int = 0
    rejected: str = ""
    """The file that got the rejected records of these readings."""
    batches: list[Published] = []
    since: int = 0
    """The batches hold no record of a reading before this number. It is -1 if that is not known."""
    is_listed: bool = False
    withdrawn: list[tuple[str, str]] = []

    @property
    def size(self) -> int:
        return 1 + len(self.read) + len(self.withdrawn) + sum(len(batch.files) for batch in self.batches)


class Lineage(Struct, omit_defaults=True):
    """The latest steps, and the files that hold earlier ones. It is never changed in place."""

    recent: list[Step] = []
    files: list[FileRef] = []
    last_file_size: int = 0
    readings: int = 0
    period: int = 0
    since: int = 0
    """The `since` of the batches in the outbox."""
    opened: dict[str, int] = {}
    """The `since` of each open batch."""
    dedupes: bool = False
    tracks_changes: bool = False
    gathers: bool = False
    has_own_filter: bool = False
    redo: str = ""
    """Where the plan of the last redo was put. The stage does not start while it is there."""
    awaited: list[Reading] = []
    """The originals whose records a redo withdrew, until the stage has read them again."""
