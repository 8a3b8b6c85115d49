"""The issuer that drains a folder."""

import os
from collections.abc import Iterable
from typing import cast

from issuary._settings import value_of
from issuary._settings.reading import ReadingSettings
from issuary._sources.folder import Draining, FolderSource
from issuary._stages.file_config import read_options
from issuary._stages.plan import declared_id, own_folders, required_folder
from issuary._storage import Stores
from issuary._storage.paths import canonical
from issuary.errors import ConfigurationError
from shub_workflow.issuer._base import IssuerScript
from shub_workflow.issuer._overrides import overridden, stock
from shub_workflow.issuer._types import ITEMTYPE, InputSource


class IssuerScriptWithFileSystemInput(IssuerScript[ITEMTYPE, tuple[()]], ReadingSettings):
    """An issuer that reads the files of a folder, and removes each once its records are safe.

    The files may be JSON lines, JSON, CSV, TSV, Parquet, xlsx or XML.
    """

    input_folder: str
    """A local path, `s3://BUCKET/...` or `gs://BUCKET/...`."""
    processed_folder: str | None = None
    """Where to move the files that have been read. With None they are deleted."""

    @stock
    def get_new_inputs(self) -> Iterable[tuple[InputSource, tuple[()]]]:
        """Yield the finished files of `input_folder`, in the order of their names. Called once in each cycle.

        With `input_slot`, only files whose names start with the slot and `_` are yielded.
        """
        self._required_folder("input_folder")
        for path in self._folder_source.list_inputs():
            yield InputSource(path), ()

    @stock
    def process_input(self, inputsrc: InputSource, args: tuple[()], /) -> bool:
        """Read one file. Return False if it is damaged, or changes while it is read.

        After a crash, this is called again for each file that was not committed.
        """
        return self._stage_driver.claimed_run().reader.read(inputsrc)

    def remove_inputs(self, inputs: list[InputSource], /) -> None:
        """Delete the files, or move them to `processed_folder`. After a crash it can get the same files again."""
        self._folder_source.remove(list(inputs), self.processed_folder and os.fspath(self.processed_folder))

    @property
    def _folder_source(self) -> FolderSource:
        return cast(FolderSource, self._stage_driver.claimed_run().source)

    def _make_source(self, store: Stores) -> FolderSource:
        lists_by_itself = bool(overridden(self, "get_new_inputs"))
        has_folder = getattr(self, "input_folder", None) or not lists_by_itself
        draining = Draining(
            folder=self._required_folder("input_folder") if has_folder else None,
            slot=value_of(self, "input_slot"),
            processed_folder=self.processed_folder and os.fspath(self.processed_folder),
            own_folders=own_folders(self),
            lists_by_itself=lists_by_itself,
            reads_by_itself=bool(overridden(self, "process_input")),
            replays=bool(self._stage_driver.options["replay"]),
            remove_inputs=lambda names: self.remove_inputs(list(map(InputSource, names))),
        )
        self._check_folders(draining)
        return FolderSource(store, read_options(self, declared_id(self, self._stage_driver.overrides)), draining)

    def _required_folder(self, attribute: str) -> str:
        return required_folder(self, attribute, self._stage_driver.overrides)

    def _check_folders(self, draining: Draining) -> None:
        if not draining.folder:
            return
        folder, output = canonical(draining.folder), canonical(self._required_folder("output_folder"))
        output_slot = value_of(self, "output_slot")
        reads_other_slot = None not in (draining.slot, output_slot) and draining.slot != output_slot
        if folder == output and not reads_other_slot:
            raise ConfigurationError(
                f"{draining.folder} is both input and output, so the stage would eat its own batches. Use two folders."
            )
        if draining.processed_folder and canonical(draining.processed_folder) in (folder, output):
            raise ConfigurationError(
                f"processed_folder {draining.processed_folder} is also the input or the output. Give it its own folder."
            )

    def _add_yielding_options(self) -> None:
        add = self._stage_driver.options.add
        add("--input-folder", {"metavar": "FOLDER", "help": "the folder to drain"}, "input_folder")
        purpose = "read a batch in a bucket even if it was read in the last 7 days"
        add("--replay", {"action": "store_true", "help": purpose})
        super()._add_yielding_options()
