"""The functions that write records. Each turns its keywords into settings, and runs a stage once."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from issuary._api.keywords import ChangesKeywords, DedupeKeywords, Inputs, ReadKeywords, SnapshotKeywords
from issuary._api.logs import collected_warnings
from issuary._api.result import Result
from issuary._api.signatures import taking
from issuary._api.wording import errors_with_keywords
from issuary._settings.functions import CHANGES, DEDUPE, READ, SNAPSHOT, Keywords, path_of
from issuary._stages.process import may_fork
from issuary._stages.settings import Settings
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from issuary._sinks.dry_run import Preview

OnProgress = Callable[[int, int], object]
OnPreview = Callable[["Preview"], object]


@taking(DEDUPE)
def dedupe(
    inputs: Inputs,
    *,
    on_progress: OnProgress | None = None,
    on_preview: OnPreview | None = None,
    **keywords: Unpack[DedupeKeywords],
) -> Result:
    """Write the first record of each id, as `issuary dedupe` does.

    `inputs` is a path or several, an iterable of dicts or items, or a DataFrame. If `to` is a folder, ids and files
    are remembered beside it, so a later call adds only what is new. Without `to`, no state is kept and the result has
    the records.

    `on_progress` gets the bytes that have been read and their total. `on_preview` gets each batch of a dry run.
    """
    settings = _settings(DEDUPE, keywords, on_progress=on_progress, on_preview=on_preview)
    from issuary._api.tasks import run_dedupe

    with collected_warnings() as warnings, errors_with_keywords():
        return Result(run_dedupe(inputs, settings, on_progress, on_preview), warnings)


@taking(CHANGES)
def changes(
    inputs: Inputs,
    *,
    on_progress: OnProgress | None = None,
    on_preview: OnPreview | None = None,
    **keywords: Unpack[ChangesKeywords],
) -> Result:
    """Write what is new, changed or gone since the last crawl, as `issuary changes` does.

    `inputs` is one whole crawl: a path or several, an iterable of dicts or items, or a DataFrame. The known records
    are kept beside the folder `to`. With `against`, which is an earlier crawl, no state is kept and `to` is not needed.

    A crawl that looks broken removes nothing, and may be held. Then the result is not `ok`.
    """
    settings = _settings(CHANGES, keywords, on_progress=on_progress, on_preview=on_preview).updated(track_changes=True)
    from issuary._api.tasks import run_changes

    with collected_warnings() as warnings, errors_with_keywords():
        return Result(run_changes(inputs, settings, on_progress, on_preview), warnings)


@taking(READ)
def read(
    inputs: Inputs,
    *,
    on_progress: OnProgress | None = None,
    on_preview: OnPreview | None = None,
    **keywords: Unpack[ReadKeywords],
) -> Result:
    """Read records of any format, as `issuary cat` does. With `to`, convert them. Repeats are not dropped."""
    settings = _settings(READ, keywords, on_progress=on_progress, on_preview=on_preview)
    from issuary._api.tasks import run_read

    with collected_warnings() as warnings, errors_with_keywords():
        return Result(run_read(inputs, settings, on_progress, on_preview), warnings)


@taking(SNAPSHOT)
def snapshot(
    place: str | os.PathLike[str], *, on_preview: OnPreview | None = None, **keywords: Unpack[SnapshotKeywords]
) -> Result:
    """Write the last known record of each id that has not gone, as `issuary snapshot` does.

    `place` is the `to` of `changes`, a state folder, or a pipeline file. Without `to`, the result has the records.
    """
    settings = _settings(SNAPSHOT, keywords, on_preview=on_preview)
    from issuary._api.tasks import run_snapshot

    with collected_warnings() as warnings, errors_with_keywords():
        return Result(run_snapshot(path_of(place, "place"), settings, on_preview), warnings)


def _settings(declared: Keywords, keywords: Mapping[str, Any], **callbacks: object) -> Settings:
    """Check a call's keywords. Call it before the engine is imported, as NumPy's threads would rule out forking."""
    for keyword, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise ConfigurationError(f"{keyword} is {callback!r}. Give a function.")
    return Settings(**declared.attributes_for(keywords), may_fork=may_fork())
