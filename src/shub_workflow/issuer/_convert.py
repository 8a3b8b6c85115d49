"""The stages behind `issuary cat --to`: every record is written, so none needs an id."""

from typing import Any

from issuary._engine.blocks.ids import NoId
from issuary._sources.given_files import GivenFiles
from issuary._storage import Stores
from shub_workflow.issuer._dedupe import DedupeStage


class ConvertStage(DedupeStage):
    """For a folder, this stage remembers its inputs, so that a second run does not write their records again."""

    id_field = NoId()  # type: ignore[assignment]
    dedupe = False

    def _make_reader(self, store: Stores) -> GivenFiles:
        reader = super()._make_reader(store)
        reader.command = "cat"
        return reader


def first_records(count: int) -> type[ConvertStage]:
    class FirstRecords(ConvertStage):
        """This stage stops in the middle of an input, so it is only for an output that keeps no state."""

        def on_start(self) -> None:
            self._issuer_records.records_left = min(count, self._issuer_records.records_left)

        @staticmethod
        def adapt_input_item(item: Any) -> Any:
            """With a hook, records are taken one at a time, and so can be counted off."""
            return item

    return FirstRecords
