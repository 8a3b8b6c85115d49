"""What each function that writes does with its settings. This is where the engine is imported."""

from collections.abc import Callable, Sequence
from os import PathLike

from issuary._api.inputs import given
from issuary._api.places import stages_at
from issuary._engine.blocks.ids import NoId
from issuary._rounds.crawl_files import CrawlFiles
from issuary._sinks.dry_run import Preview
from issuary._sinks.one_file import is_one_file, is_stream
from issuary._sources.given_files import Given, check_given
from issuary._stages.early_check import check_early
from issuary._stages.given import Additions, MakeSource, Watch, given_files, run_given
from issuary._stages.outcome import Outcome
from issuary._stages.outputs import keeps_state
from issuary._stages.settings import Settings
from issuary._stages.snapshot import take_snapshot
from issuary._stages.two_crawls import compare_two_crawls
from issuary._storage import Stores
from issuary.errors import ConfigurationError

OnProgress = Callable[[int, int], object] | None
OnPreview = Callable[[Preview], object] | None

_RECORDS_TO_COME = Given([], is_spooled=True)


def run_dedupe(inputs: object, settings: Settings, on_progress: OnProgress, on_preview: OnPreview) -> Outcome:
    store = Stores()
    is_kept = keeps_state(store, settings)
    _check_before_taking(inputs, given_files(_RECORDS_TO_COME), settings, store, is_kept)
    with given(inputs, store, settings) as files:
        return run_given(
            Additions(given_files(files)), _for(files, settings), store, is_kept, Watch(on_progress, on_preview)
        )


def run_read(inputs: object, settings: Settings, on_progress: OnProgress, on_preview: OnPreview) -> Outcome:
    """A folder remembers its inputs, so that a second run does not write their records again."""
    store, settings = Stores(), settings.updated(id_field=NoId(), dedupe=False)
    if (is_kept := keeps_state(store, settings)) and settings.limit:
        raise ConfigurationError(
            "-n would leave a folder's inputs half read for good. Write to one file, as in --to few.csv."
        )
    _check_before_taking(inputs, given_files(_RECORDS_TO_COME, command="cat"), settings, store, is_kept)
    with given(inputs, store, settings) as files:
        additions = Additions(given_files(files, command="cat"))
        return run_given(additions, _for(files, settings), store, is_kept, Watch(on_progress, on_preview))


def run_changes(inputs: object, settings: Settings, on_progress: OnProgress, on_preview: OnPreview) -> Outcome:
    store, watch, output = Stores(), Watch(on_progress, on_preview), vars(settings).get("output_folder")
    is_folder = output is not None and not is_one_file(store, output)
    if settings.against is not None and is_folder:
        raise ConfigurationError(
            f"--against keeps no state, so it writes one file, and --to {output} is a folder. "
            "Name a file such as changes.csv, or - for standard output."
        )
    if settings.against is None and output is None:
        raise ConfigurationError(
            "changes needs `to`, a folder beside which the known records are kept. "
            "To compare just two crawls, give the earlier one as `against`."
        )
    if settings.against is None and not is_folder:
        raise ConfigurationError(
            f"--to {output} is one file, which keeps no state, so every record would be new. "
            "Name a folder. For one file a day in it, add --file-per-round. To compare just two crawls, add --against."
        )
    is_kept = keeps_state(store, settings)
    _check_before_taking(inputs, given_files(_RECORDS_TO_COME, CrawlFiles), settings, store, is_kept)
    if is_kept:
        with given(inputs, store, settings) as files:
            return run_given(Additions(given_files(files, CrawlFiles)), _for(files, settings), store, True, watch)
    with given(settings.against, store, settings) as earlier:
        check_given(store, earlier.paths)
        with given(inputs, store, settings) as files:
            return compare_two_crawls(earlier, files, _for(files, _for(earlier, settings)), store, watch)


def run_snapshot(place: str, settings: Settings, on_preview: OnPreview) -> Outcome:
    store = Stores()
    states = [state for state in stages_at(store, place).values() if state.head.known.sources]
    if not states:
        raise ConfigurationError(f"No stage of {place} knows any records. Name the output of `issuary changes`.")
    if len(outputs := {state.layout.output for state in states}) > 1:
        raise ConfigurationError(f"Changes are tracked for {' and '.join(sorted(outputs))}. Name one of those folders.")
    return take_snapshot(states, settings, store, keeps_state(store, settings), Watch(on_preview=on_preview))


def _check_before_taking(
    inputs: object, make_source: MakeSource, settings: Settings, store: Stores, is_kept: bool
) -> None:
    """Raise now what the run would raise, unless the inputs can simply be given again."""
    output = vars(settings).get("output_folder")
    # A named pipe cannot be tried, as its reader would take that for the end.
    if not isinstance(inputs, Sequence | PathLike) and not (output and is_stream(output)):
        check_early(make_source, settings, store, is_kept)


def _for(files: Given, settings: Settings) -> Settings:
    """No later run could go on with a program's own records, so they count wholly or not at all."""
    return settings.updated(
        may_commit_in_parts=settings.may_commit_in_parts and not files.is_spooled,
        may_fork=settings.may_fork and not files.has_started_threads,
    )
