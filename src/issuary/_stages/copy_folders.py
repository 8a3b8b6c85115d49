"""Which folders can take a stage's copies."""

import os
from itertools import permutations

from issuary._engine.source import Source
from issuary._stages.settings import AnySettings
from issuary._state.layout import Layout
from issuary._storage.paths import canonical, shown
from issuary.errors import ConfigurationError


def check_copy_folders(settings: AnySettings, source: Source, layout: Layout) -> None:
    taken = {
        "the output folder": layout.output,
        "the input folder": source.folder,
        "processed_folder": getattr(settings, "processed_folder", None),
        "the folder of the stage's state": layout.root,
    }
    for copy in layout.copies:
        layout.store.check(copy)
        for role, folder in taken.items():
            if folder and canonical(os.fspath(folder)) == copy:
                raise ConfigurationError(f"copy_to names {shown(copy)}, which is {role}. Give copies their own folder.")
    for inner, outer in permutations([layout.output, *layout.copies], 2):
        if inner.startswith(os.path.join(outer, "")):
            raise ConfigurationError(
                f"{shown(inner)} is inside {shown(outer)}, and both get every batch, so readers of the outer folder "
                "would find each record twice. Give copy_to folders that lie apart."
            )
