"""A script's routing hooks and its own filter, on the way of a single record."""

from collections.abc import Callable
from typing import Any

from issuary._engine.blocks.block import QueueKey, source_text
from issuary._engine.one_by_one import OneByOne
from issuary._engine.run import Run
from issuary._engine.stage import Stage
from issuary._formats.records import encode_line
from issuary._settings import slot_text
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen


def queue_key(slot: object, source: object) -> QueueKey:
    return slot if type(slot) is str else slot_text(slot), source if type(source) is str else source_text(source)


class RoutingHooks(OneByOne):
    """Takes each record through `issue_item`."""

    def __init__(self, script: Script, claimed_run: Callable[[], Run], seen: Seen) -> None:
        super().__init__()
        self._script, self._claimed_run, self._seen = script, claimed_run, seen

    def issue_if_new(self, item: Any, item_id: str) -> None:
        if self._script.dedupe != self.admission.handling.dedupe:
            self._claimed_run().reconfigure()
        super().issue_if_new(item, item_id)

    def issue(self, item: Any, item_id: str) -> None:
        self._script.issue_item(item)

    def send_queue(self, key: QueueKey) -> None:
        self._claimed_run().send_queue(key)

    def may_alter_items(self) -> bool:
        return bool(overridden(self._script, "issue_item"))

    def is_known(self, stage: Stage, item_id: str) -> bool:
        return item_id in stage.ids or (self._seen.is_replaced and item_id in self._seen.public_filter)

    def remember(self, stage: Stage, item_id: str) -> None:
        stage.ids.add(item_id)
        if self._seen.is_replaced:
            stage.new_ids.append(encode_line(item_id))
