"""`seen`: the stage's own index, perhaps a user's filter in its place, and what `load_last_outputs` adds."""

import io
import json
import logging
from collections import Counter
from typing import TYPE_CHECKING, Any

from shub_workflow._engine.head import read_head
from shub_workflow._engine.id_index import IdIndex
from shub_workflow._engine.ids import id_text
from shub_workflow._engine.layout import HEAD
from shub_workflow._engine.preload import Preload, loaded_mark
from shub_workflow._engine.stage import Stage
from shub_workflow._formats.records import encode_line
from shub_workflow.errors import ConfigurationError, RecordError
from shub_workflow.issuer._settings import history_days, layout_of
from shub_workflow.utils.dupefilter import DupesFilterProtocol

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver

logger = logging.getLogger("shub_workflow.issuer")


class History:
    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._stock_filter = _StockFilter(self)
        self.public_filter: DupesFilterProtocol = self._stock_filter
        self._requests: list[Preload] = []
        self._stage: Stage | None = None
        self._restarting = False
        self._added_early: dict[str, None] = {}
        self._preview: IdIndex | None = None

    @property
    def is_replaced(self) -> bool:
        return self.public_filter is not self._stock_filter

    def lacks_request(self) -> bool:
        return history_days(self._driver.script) is not None and not self._requests

    def request(self, preload: Preload) -> None:
        if history_days(self._driver.script) is None:
            raise ConfigurationError("load_last_outputs needs a window. Set LOAD_DELIVERED_IDS_DAYS.")
        self._requests.append(preload)
        self._preview = None
        if self._stage:
            self._load(self._stage, preload)

    def start(self, stage: Stage, restart: bool) -> None:
        self._stage, self._restarting, self._preview = stage, restart, None
        stage.ledger.stats["urls/seen"] += len(stage.ids)
        for preload in self._requests:
            self._load(stage, preload)
        while self._added_early:
            self.add_by_user(self._added_early.popitem()[0])

    def stop(self) -> None:
        if self.is_replaced and hasattr(self.public_filter, "close"):
            self.public_filter.close()

    def is_repeat(self, stage: Stage, item_id: str) -> bool:
        return item_id in stage.ids or (self.is_replaced and item_id in self.public_filter)

    def remember(self, stage: Stage, item_id: str) -> None:
        stage.ids.add(item_id)
        if self.is_replaced:
            stage.new_ids.append(encode_line(item_id))

    def tell_replacement(self, stage: Stage, path: str) -> None:
        with io.BufferedReader(stage.layout.store.open(path)) as lines:
            for line in lines:
                self.public_filter.add(json.loads(line))

    def note_own_batches(self, stage: Stage, paths: list[str]) -> None:
        """Their ids are in the index already, so no later start needs to read them."""
        if self._requests and not self.is_replaced:
            for path in paths:
                stage.loaded_files.add(loaded_mark(path))

    def asked_by_user(self, item_id: str) -> bool:
        if self._stage:
            return item_id in self._driver.records.settled_stage().ids
        return item_id in self._added_early or item_id in self._read_only_index()

    def add_by_user(self, item_id: str) -> None:
        if not self._stage:
            self._added_early[item_id] = None
        elif item_id not in (ids := self._driver.records.settled_stage().ids):
            ids.add(item_id)

    def _load(self, stage: Stage, preload: Preload) -> None:
        loaded: Counter[str] = Counter()
        if self.is_replaced:
            for entry, _ in preload.files(stage.ids.first_day):
                for texts in preload.ids_in(entry, loaded):
                    for text in texts:
                        self.public_filter.add(text)
        elif self._restarting:
            forgotten = sum(1 for _ in preload.unread_files(stage.loaded_files))
            logger.info("Restarting, so the ids of %d earlier batch files are not loaded.", forgotten)
        else:
            preload.load(stage.ids, stage.loaded_files, loaded)
            logger.info("%d ids are remembered, %d of them just read from files.", len(stage.ids), loaded.total())
        stage.ledger.stats["urls/seen"] += loaded.total()
        stage.ledger.stats.update({f"urls/seen/{source}": count for source, count in loaded.items() if source})

    def _read_only_index(self) -> IdIndex:
        """For a constructor that asks `seen`, since only `run` may claim the stage."""
        if self._preview is None:
            layout = layout_of(self._driver.script, self._driver.input_kind.default_stage_name())
            head, days = read_head(layout.store, layout.path(HEAD))[0], history_days(self._driver.script)
            ids, loaded_files = IdIndex(days, None), IdIndex(days, None)
            ids.load(layout, head.ids)
            loaded_files.load(layout, head.loaded_files)
            for preload in self._requests:
                preload.load(ids, loaded_files, Counter())
            self._preview = ids
        return self._preview


class _StockFilter:
    def __init__(self, history: History) -> None:
        self._history = history

    def __contains__(self, element: Any) -> bool:
        try:
            return self._history.asked_by_user(id_text(element))
        except RecordError:
            return False

    def add(self, element: Any) -> None:
        self._history.add_by_user(id_text(element))

    def close(self) -> None:
        """The ids are part of the stage's state, which closes with the run."""
