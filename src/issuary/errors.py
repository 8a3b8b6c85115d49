"""Every error that Issuary raises. A message names the object, the cause and the remedy."""


class IssuaryError(Exception):
    """The base class of all our errors."""


class ConfigurationError(IssuaryError, ValueError):
    """An attribute, option or path cannot work as given."""


class HistoryNotLoadedError(ConfigurationError, AssertionError):
    """`LOAD_DELIVERED_IDS_DAYS` is set, but `load_last_outputs` was never called."""


class RecordError(IssuaryError):
    """One record is unusable. Raise it in a hook to reject the record with your own reason."""


class InputError(IssuaryError):
    """One input is unusable. It contributes nothing and stays where it is, and the stage goes on."""


class NotReadyError(InputError):
    """An input is not at fault, but cannot be read whole now. The next cycle tries it again."""


class NoUsableInputError(IssuaryError):
    """Every input of a run was unusable, so the fault is more likely in the stage's settings than in the data."""


class HookError(IssuaryError):
    """A hook that names or writes a whole batch failed, so no single record is to blame."""


class WorkerError(IssuaryError):
    """A worker process ended without being asked to."""


class StorageError(IssuaryError):
    """A file could not be read or written. What was committed is safe, and the next start resumes from it."""


class MissingFileError(StorageError, FileNotFoundError):
    """A file is not there."""


class NameTakenError(StorageError, FileExistsError):
    """A file is already there, and is not overwritten."""


class StateError(IssuaryError):
    """A stage's stored state cannot be used."""


class StageBusyError(StateError):
    """Another copy of the stage holds its state."""


class PipelineError(IssuaryError):
    """A stage of a pipeline keeps crashing."""


class CloudError(IssuaryError):
    """Scrapy Cloud or the local cloud cannot do what is asked. Errors of python-scrapinghub are not wrapped in it."""


class MissingKeyError(CloudError, RuntimeError):
    """A call needs an API key, and there is none."""


class MissingExtraError(IssuaryError, ImportError):
    """A feature needs packages that are not installed."""

    def __init__(self, feature: str, extra: str = "") -> None:
        remedy = f" needs more packages. In Issuary's checkout, run: pip install '.[{extra}]'"
        super().__init__(feature + remedy if extra else feature)
