"""The source: where a stage's inputs come from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from issuary._engine.blocks.block import Origin
from issuary._engine.blocks.chunks import SmallFile
from issuary._engine.config import StageConfig
from issuary._engine.files.reading import Event
from issuary._engine.rejects.refusals import Refusals
from issuary._engine.stage import Stage
from issuary._state.head import Head, Receipt
from issuary._state.heartbeat import FolderUse, JobSelection
from issuary._state.inputs import Inputs
from issuary._storage import Entry
from issuary.errors import InputError


class Waiting(NamedTuple):
    """An input that was listed."""

    name: str
    size: int
    """Its size in bytes as it is stored, or a guess."""
    arrived_at: float


class Dating(NamedTuple):
    """When an input was crawled."""

    time: float
    margin: float = 0
    """By how many seconds that may be too early, or too late."""


class Listener(Protocol):
    """What a source needs of its run."""

    config: StageConfig
    scratch: str
    head_at_start: Head
    inputs: Inputs
    refusals: Refusals

    @property
    def stage(self) -> Stage: ...

    def expect(self, inputs: list[Waiting], streams_ahead: int) -> None:
        """Announce the inputs in the order in which they will probably be read."""

    def keep_work(self) -> None:
        """Keep all that was done so far, even if the next piece of work is undone."""


class Source:
    """The base of all sources, which list, read and retire inputs. It knows no more of an input than its name."""

    has_stamps = True
    """Whether records gain `id` and `input_source`."""
    keeps_history = False
    """Whether ids outlive a clean close although no number of days is set."""
    is_one_delivery = False
    """Whether a run reads all its inputs in one cycle, and all its tables are to have the same columns."""
    jobs: JobSelection | None = None
    """Which spider jobs it reads, if it reads jobs."""
    has_versions = False
    """Whether a name that comes again can be told from the input that had it before."""
    has_lines = False
    """Whether `read` gives the inputs' records."""
    lists_inputs = False
    """Whether it lists its inputs. Otherwise a script does, whose listing may walk what retiring an input changes."""
    reads_all_batches = False
    """Whether it reads every record that a stage writes into its slot of the folder."""
    folder: str | None = None
    """The folder that it drains, if it drains one."""

    def start(self, run: Listener) -> None:
        """Get ready. The stage has been claimed and loaded."""
        self._run, self._inputs = run, run.inputs

    def stage_name(self, output: str) -> str | None:
        """Return the name of the stage's state, if that follows from the input."""
        return None

    def other_folders(self) -> list[str]:
        """Return the folders, besides the output and the state, that must be within reach."""
        return []

    def outlasts_reading(self, bucket: str) -> bool:
        """Whether the inputs lie outside this bucket and stay there, so that a rejected record needs no copy in it."""
        return False

    def folder_use(self) -> FolderUse:
        """Return what `issuary status` must know to list the input folder as this source does."""
        return FolderUse(lists_by_itself=not self.lists_inputs)

    # Listing

    def list_inputs(self) -> Iterable[str]:
        """Return the names of the inputs that are waiting. To have them read ahead, pass them to the run's `expect`."""
        return ()

    def is_done(self, name: str) -> bool:
        """Whether reading this input now would only repeat what was done."""
        return name in self._inputs.pending

    def some_are_unfinished(self) -> bool:
        """Whether the last listing passed over inputs that are still being written."""
        return False

    def has_stranded_inputs(self) -> bool:
        """Whether there are inputs that no instance of the stage will ever read. They are logged."""
        return False

    def some_are_waiting(self, cycle_read_all: bool) -> bool:
        return not cycle_read_all

    # Reading

    def origin(self, name: str) -> Origin:
        """Return what records, messages and rejects call the input."""
        return Origin(name)

    def receipt(self, name: str) -> Receipt | None:
        """The version of an input that is about to be read."""
        return None

    def dating(self, name: str) -> Dating | None:
        """Return when an input that is about to be read was crawled. None if that cannot be told."""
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
        """Read from the position in the input's receipt, if that still holds. A thread goes through the events."""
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
        """Read each input that an earlier run may have called so from its start, the likeliest first."""
        return iter(())

    def commits_after_each_input(self) -> bool:
        return False

    def name_values(self) -> dict[str, object]:
        """Return the values that the current input gives to a name pattern."""
        return {}

    def before_retrying(self, shown_as: str, /) -> None:
        """Get ready for the rejected records of this input."""

    # Retiring

    def retire(self, names: list[str]) -> None:
        """Delete, move or tag those of the inputs that can be, and `forget` them."""
        raise NotImplementedError

    def forget(self, names: list[str]) -> None:
        for name in names:
            self._inputs.pending.pop(name, None)
            self._inputs.receipts.pop(name, None)

    def close(self) -> None:
        pass
