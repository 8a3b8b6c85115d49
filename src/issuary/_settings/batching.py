"""The settings for which file a record goes into, and where that appears."""

import math
import os
from collections.abc import Sequence, Set
from typing import Annotated, Any

from issuary._settings.kinds import (
    FOLDER,
    OFF,
    ON,
    SECONDS,
    SLOT,
    TEXT,
    Kind,
    Setting,
    whole,
)


def _folders(value: Any) -> tuple[str, ...]:
    given: Any = [value] if value and isinstance(value, str | os.PathLike) else value or ()
    folders = tuple(map(os.fspath, sorted(given, key=str) if isinstance(given, Set) else given))
    if not all(isinstance(folder, str) and folder for folder in folders):
        raise ValueError
    return folders


class BatchingSettings:
    """Batches"""

    output_name: Annotated[
        str | None, Setting(TEXT, "--name PATTERN", "the path of a batch, such as '{source}/{date}_{slot}'")
    ] = None
    parallel_outputs: Annotated[int, Setting(whole(100_000), "--slots N", "spread the records over N slots, by id")] = 1
    output_slot: Annotated[str | None, Setting(SLOT)] = None
    default_filesize: Annotated[
        int, Setting(whole(math.inf), "--batch-size N", "records in a file (default: 10000)")
    ] = 10_000
    max_batch_bytes: Annotated[
        int | None, Setting(whole(math.inf), "--batch-bytes N", "most bytes in a file, as plain JSON lines")
    ] = None
    max_batch_age_secs: Annotated[
        float | None, Setting(SECONDS, "--batch-age SECONDS", "longest wait for a file to fill")
    ] = None
    separate_output_by_source: Annotated[
        bool, Setting(OFF, "--mix-sources", "let all values of source share batches")
    ] = True
    copy_to: Annotated[
        str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        Setting(
            Kind(_folders, "a folder, or a tuple of folders", {**FOLDER.argument, "action": "append"}),
            "--copy-to FOLDER",
            "publish every batch in this folder too; may be repeated",
            "same",
        ),
    ] = ()
    write_manifest: Annotated[
        bool, Setting(ON, "--manifest", "end with a manifest of the files, for `issuary verify`")
    ] = False
