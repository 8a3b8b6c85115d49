"""What the run needs to know about a kind of input."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from issuary._engine.blocks.block import Origin
from issuary._engine.blocks.chunks import SmallFile
from issuary._engine.files.reading import Event
from issuary._engine.rejects.refusals import Refusals
from issuary._engine.stage import Stage
from issuary._engine.state.head import Receipt
from issuary._storage import Entry
from issuary.errors import InputError


class Waiting(NamedTuple):
    """An input that was listed."""

    name: str
    size: int
    """In bytes as it is stored, or a guess."""
    arrived_at: float


class Dating(NamedTuple):
    """When an input was crawled."""

    time: float
    margin: float = 0
    """By how many seconds that may be too early, or too late."""


class Listener(Protocol):
    """What a reader needs of its run."""

    stage: Stage
    refusals: Refusals

    def expect(self, inputs: list[Waiting], streams_ahead: int) -> None:
        """Announce the inputs in the order in which they will probably be read."""


class Reader:
    """Lists, reads and retires inputs. As it stands, it is for inputs of which only the names are known."""

    has_stamps = True
    """Whether records gain `id` and `input_source`."""
    keeps_history = False
    """Whether ids outlive a clean close although no number of days is set."""
    is_one_delivery = False
    """Whether a run reads all its inputs in one cycle, and all its tables are to have the same columns."""
    has_jobs = False
    has_versions = False
    """Whether a name that comes again can be told from the input that had it before."""
    has_lines = False
    """Whether `read` gives the inputs' records."""
    lists_inputs = False
    """Otherwise the script does. Its listing may walk the very collection that retiring an input changes."""
    reads_all_batches = False
    """Whether it reads every record that a stage writes into its slot of the folder."""
    folder: str | None = None
    """The one that is drained."""
    description = ""
    """What it reads, in words, if that is no folder."""

    def start(self, run: Listener) -> None:
        """The stage has been claimed and loaded."""
        self._run, self._inputs = run, run.stage.inputs

    def stage_name(self, output: str) -> str | None:
        """That of the state, if it follows from the input."""
        return None

    def other_folders(self) -> list[str]:
        """Those, besides the output and the state, that must be within reach."""
        return []

    def outlasts_reading(self, bucket: str) -> bool:
        """Whether the inputs lie outside this bucket and stay there, so that a rejected record needs no copy in it."""
        return False

    # Listing

    def is_settled(self, name: str) -> bool:
        """Whether reading this input now would only repeat what was done."""
        return name in self._inputs.pending

    def some_are_unfinished(self) -> bool:
        """Whether the last listing passed over inputs that are still being written."""
        return False

    def has_stranded_inputs(self) -> bool:
        """Whether there are some that no instance of the stage will ever read. They are logged."""
        return False

    def some_are_waiting(self, cycle_read_all: bool) -> bool:
        return not cycle_read_all

    # Reading

    def origin(self, name: str) -> Origin:
        """Its `input_source` is also what messages and rejected records call the input."""
        return Origin(name)

    def receipt(self, name: str) -> Receipt | None:
        """The version of an input that is about to be read."""
        return None

    def dating(self, name: str) -> Dating | None:
        """For an input that is about to be read. None if its age cannot be told."""
        return None

    def is_in_crawl(self, name: str) -> bool:
        """Whether an input that an earlier round had under this name is known to be a part of the present crawl."""
        return False

    def keep_late(self, name: str) -> str:
        """See that an input whose records were passed over is not lost. Return how to feed it in after all."""
        return ""

    def temporary_files(self) -> list[Entry]:
        """The files that the last listing passed over, as their names say that they are not complete."""
        return []

    def is_repeat(self, receipt: Receipt | None) -> bool:
        """Whether this is a batch that was read before, and then published a second time."""
        return False

    def read(self, name: str) -> Iterator[Event]:
        """From the position in the input's stored receipt, if that still holds. It is gone through on a thread."""
        raise InputError("the stage no longer reads that kind of input")

    def small_file(self, name: str) -> SmallFile | None:
        """The input, if it is a local file that a worker could read by itself."""
        return None

    def check(self, name: str) -> Receipt:
        """Go through an input to its end. Raise if it is damaged, and otherwise describe it, with all its `lines`."""
        raise NotImplementedError

    def is_streamed(self, name: str) -> bool:
        """Whether an input counts as far as it has been read, without a `check` of the rest."""
        return False

    def read_again(self, shown_as: str) -> Iterator[Iterator[Event]]:
        """From its start, each input that an earlier run may have called so, the likeliest first."""
        return iter(())

    def commits_after_each_input(self) -> bool:
        return False

    def name_values(self) -> dict[str, object]:
        """What the input in hand gives to a name pattern."""
        return {}

    def before_retrying(self, shown_as: str, /) -> None:
        """Rejected records of this input come next."""

    # Retiring

    def retire(self, names: list[str]) -> None:
        """Those of them that can be, and `forget` them."""
        raise NotImplementedError

    def forget(self, names: list[str]) -> None:
        for name in names:
            self._inputs.pending.pop(name, None)
            self._inputs.receipts.pop(name, None)

    def close(self) -> None:
        pass
