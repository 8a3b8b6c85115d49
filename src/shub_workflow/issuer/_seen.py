"""`seen`: the stage's own index, perhaps a user's filter in its place, and what `load_last_outputs` adds."""

import io
import json
import logging
import os
from collections import Counter
from typing import TYPE_CHECKING, Any

from shub_workflow._engine.head import read_head
from shub_workflow._engine.history import History
from shub_workflow._engine.id_index import IdIndex
from shub_workflow._engine.ids import id_text
from shub_workflow._engine.layout import HEAD
from shub_workflow._engine.preload import Preload
from shub_workflow._engine.stage import Stage
from shub_workflow._formats.records import encode_line
from shub_workflow.errors import ConfigurationError, RecordError
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._settings import history_days, layout_of, output_format_of
from shub_workflow.utils.dupefilter import DupesFilterProtocol

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver

logger = logging.getLogger("shub_workflow.issuer")


class Seen:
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

    def note_own_batches(self, stage: Stage, paths: list[str], hold_other_ids: bool) -> None:
        """Their ids are in the index already, so no later start needs to read them."""
        if any(os.path.dirname(path) != stage.layout.output for path in paths):
            stage.history.lends = False
        if self._is_lasting() and not hold_other_ids:
            for path in paths:
                stage.history.files.add(path)  # The stage's paths are canonical, so each is its own `published_mark`.

    def review_lending(self, stage: Stage) -> None:
        """Others may borrow the ids only while they are just what reading the stage's batches would give."""
        script = self._driver.script
        is_plain = self._driver.input_kind.stamps and script.dedupe and not overridden(script, "write_items_file")
        is_plain = is_plain and stage.queues.shape.keeps("id") and output_format_of(script).syntax == "jl"
        stage.history.lends = bool(stage.history.lends and is_plain and self._is_lasting())

    def _is_lasting(self) -> bool:
        has_window = history_days(self._driver.script) is not None
        return (has_window or self._driver.input_kind.keeps_history) and not self.is_replaced

    def asked_by_user(self, item_id: str) -> bool:
        if self._stage:
            return item_id in self._driver.records.settled_stage().ids
        return item_id in self._added_early or item_id in self._read_only_index()

    def add_by_user(self, item_id: str) -> None:
        if not self._stage:
            self._added_early[item_id] = None
        elif item_id not in (stage := self._driver.records.settled_stage()).ids:
            stage.ids.add(item_id)
            stage.history.lends = False

    def _load(self, stage: Stage, preload: Preload) -> None:
        loaded: Counter[str] = Counter()
        store, known = stage.layout.store, len(stage.ids)
        if self.is_replaced and not self._driver.dry_run:
            for folder in preload.folders:
                for _, texts in preload.ids_in(store, preload.files(store, folder, stage.ids.first_day), loaded):
                    for text in texts:
                        self.public_filter.add(text)
        elif self._restarting:
            forgotten = preload.skip(store, stage.history)
            logger.info("Restarting, so the ids of %d earlier batch files are not loaded.", forgotten)
        else:
            preload.load(self._driver.real_layout, stage.history, loaded)
            logger.info("%d ids are remembered, %d of them just read from files.", len(stage.ids), loaded.total())
        stage.ledger.stats["urls/seen"] += max(loaded.total(), len(stage.ids) - known)
        stage.ledger.stats.update({f"urls/seen/{source}": count for source, count in loaded.items() if source})

    def _read_only_index(self) -> IdIndex:
        """For a constructor that asks `seen`, since only `run` may claim the stage."""
        if self._preview is None:
            layout = layout_of(self._driver)
            layout.store.check(layout.root)
            history = History(layout, None, history_days(self._driver.script), None)
            history.load(read_head(layout.store, layout.path(HEAD))[0])
            for preload in self._requests:
                preload.load(layout, history, Counter())
            self._preview = history.ids
        return self._preview


class _StockFilter:
    def __init__(self, seen: Seen) -> None:
        self._seen = seen

    def __contains__(self, element: Any) -> bool:
        try:
            return self._seen.asked_by_user(id_text(element))
        except RecordError:
            return False

    def add(self, element: Any) -> None:
        self._seen.add_by_user(id_text(element))

    def close(self) -> None:
        """The ids are part of the stage's state, which closes with the run."""
