"""What a function takes as its input: paths, or records that the program holds."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, cast

from issuary._api.places import as_inputs
from issuary._sources.given_files import Given
from issuary._sources.iterables import write_records
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores
from issuary.errors import ConfigurationError


@contextmanager
def given(inputs: object, store: Stores, is_recursive: bool) -> Iterator[Given]:
    """Yield the paths to read. Records are first written to a scratch file, so that if they fail, none counts."""
    paths, records = _told_apart(inputs)
    if paths:
        yield Given(as_inputs(store, paths), is_recursive)
        return
    with temporary_folder(tempfile.gettempdir()) as folder:
        write_records(records, path := os.path.join(folder, "records.jl"))
        yield Given([path], is_spooled=True)


def _told_apart(inputs: object) -> tuple[list[str], object]:
    """Return the paths, or else none and the records. An iterable has paths if its first element is one."""
    if isinstance(inputs, str | os.PathLike):
        return [_path(inputs)], None
    is_frame = hasattr(type(inputs), "__arrow_c_stream__")
    if is_frame or isinstance(inputs, Mapping | bytes | bytearray) or not isinstance(inputs, Iterable):
        return [], inputs
    if isinstance(inputs, Iterator):
        first = list(islice(inputs, 1))
        inputs = chain(first, inputs)
    elif isinstance(inputs, Sequence | Set):
        first = list(islice(inputs, 1))
    else:
        return [], inputs  # It may give its records only once.
    if not first or not isinstance(first[0], str | os.PathLike):
        return [], inputs
    if isinstance(inputs, Set):
        inputs = sorted(inputs, key=str)
    return list(map(_path, cast(Iterable[Any], inputs))), None


def _path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigurationError(f"The inputs have paths, and also a {type(value).__name__}. Give paths or records.")
    if (path := os.fspath(value)).startswith('{"') or "\n" in path or not path:
        raise ConfigurationError(
            "The input is text that is no path. Give the path of a file, or decode each line into a dict."
        )
    return str(path)
