"""What `to` stands for: a folder, one file, a stream, or nothing."""

from contextlib import ExitStack

from issuary._settings import GROUPS, settings_of
from issuary._settings.batching import BatchingSettings
from issuary._sinks.memory import MemorySink
from issuary._sinks.one_file import OneFileSink, check_copies_are_folders, is_one_file
from issuary._stages.settings import Settings
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores
from issuary.errors import ConfigurationError

_NEEDING_A_FOLDER = {*dict(settings_of(BatchingSettings)), "LOAD_DELIVERED_IDS_DAYS", "state_folder"}


def keeps_state(store: Stores, settings: Settings) -> bool:
    """Whether the output is a folder. Raise if it is not, and another setting needs one."""
    output = vars(settings).get("output_folder")
    check_copies_are_folders(store, vars(settings).get("copy_to", ()))
    if output is not None and not is_one_file(store, output):
        return True
    given = vars(settings).keys() & (_NEEDING_A_FOLDER - {"separate_output_by_source"})
    given |= {"output_format"} if output is None and settings.output_format else set()
    options = [one.option.split()[0] for group in GROUPS for name, one in settings_of(group) if name in given]
    options += ["--retry-rejects"] if settings.retry_rejects else []
    options += ["--partial"] if settings.partial else []
    options += ["--accept"] if settings.accept and settings.against is None else []
    if options and output is None:
        keyword = options[0].removeprefix("--").replace("-", "_")
        raise ConfigurationError(f"{keyword} is for an output that is kept. Give `to`, or leave {keyword} out.")
    if options:
        raise ConfigurationError(
            f"{options[0]} needs a folder, but --to {output} is one file, and keeps no state. "
            "Leave that option out, or name a folder. One whose name looks like a file's needs a / at its end."
        )
    return False


def stateless_sink(store: Stores, settings: Settings, held: ExitStack) -> MemorySink:
    """Return the sink for an output that is no folder. Its temporary files are `held`."""
    if (output := vars(settings).get("output_folder")) is None:
        return MemorySink(held.enter_context(temporary_folder()))
    return OneFileSink(store, output, settings.output_format or (), settings.stamp, bool(settings.dry_run), held)
