"""What a function takes as its input: paths, or records that the program holds."""

import os
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager

from issuary._api.places import as_inputs
from issuary._settings.functions import path_of
from issuary._sources.given_files import Given
from issuary._sources.iterables import is_frame, peeked, write_records
from issuary._stages.plan import id_fields_of
from issuary._stages.process import native_threads
from issuary._stages.settings import Settings
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores
from issuary.errors import ConfigurationError


@contextmanager
def given(inputs: object, store: Stores, settings: Settings) -> Iterator[Given]:
    """Yield the paths to read. Records are first written to a scratch file, so that if they fail, none counts."""
    threads = native_threads()
    paths, records = _told_apart(inputs)
    with ExitStack() as held:
        if paths:
            files = Given(as_inputs(store, paths), settings.recursive)
        else:
            path = os.path.join(held.enter_context(temporary_folder()), "records.jl")
            write_records(records, path, id_fields_of(settings).keys)
            files = Given([path], is_spooled=True, is_blank=not os.path.getsize(path))
        yield files._replace(has_started_threads=not native_threads() <= threads)


def _told_apart(inputs: object) -> tuple[list[str], object]:
    """Return the paths, or else none and the records. An iterable has paths if its first element is one."""
    if isinstance(inputs, str | os.PathLike):
        return [_path(inputs)], None
    if is_frame(inputs):
        return [], inputs
    first, elements = peeked(inputs)
    if not first or not isinstance(first[0], str | os.PathLike):
        return [], elements
    paths = list(map(_path, elements))
    return sorted(paths) if isinstance(inputs, Set) else paths, None


def _path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigurationError(f"The inputs have paths, and also a {type(value).__name__}. Give paths or records.")
    if isinstance(value, str) and (value.startswith('{"') or "\n" in value or not value):
        raise ConfigurationError(
            "The input is text that is no path. Give the path of a file, or decode each line into a dict."
        )
    return path_of(value, "The input")
