from collections.abc import Iterable
from typing import cast

from shub_workflow.issuer._base import IssuerScript
from shub_workflow.issuer._file_kinds import FolderInputs
from shub_workflow.issuer._overrides import stock
from shub_workflow.issuer._types import ITEMTYPE, InputSource


class IssuerScriptWithFileSystemInput(IssuerScript[ITEMTYPE, tuple[()]]):
    """An issuer that drains a folder of files: JSON lines, JSON, CSV, TSV or Parquet."""

    input_folder: str
    processed_folder: str | None = None
    input_encoding: str | None = None
    input_delimiter: str | None = None
    input_header_row: int | None = None
    input_quoting = True

    @stock
    def get_new_inputs(self) -> Iterable[tuple[InputSource, tuple[()]]]:
        """The finished files of `input_folder`, by name. With `input_slot`, those that start with it and `_`."""
        for entry in self._folder_inputs.listed():
            yield InputSource(entry.path), ()

    @stock
    def process_input(self, inputsrc: InputSource, args: tuple[()], /) -> bool:
        """Read one file. False if it is damaged, or changes meanwhile."""
        return self._folder_inputs.lines.process(inputsrc)

    def remove_inputs(self, inputs: list[InputSource], /) -> None:
        """Delete the files, or move them to `processed_folder`. After a crash it can get the same ones again."""
        self._folder_inputs.remove(list(inputs), self.processed_folder)

    @property
    def _folder_inputs(self) -> FolderInputs:
        return cast(FolderInputs, self._stage_driver.input_kind)

    def _make_input_kind(self) -> FolderInputs:
        return FolderInputs(self._stage_driver)

    def _add_yielding_options(self) -> None:
        self._stage_driver.options.add_for_files()
        super()._add_yielding_options()
