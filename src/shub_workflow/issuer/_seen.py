"""`seen`: the stage's own index, perhaps a user's filter in its place, and what `load_last_outputs` adds."""

import io
import json
import logging
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from issuary import _loggers
from issuary._engine.blocks.ids import id_text
from issuary._engine.history.history import History
from issuary._engine.history.importing import Preload
from issuary._engine.history.index import IdIndex
from issuary._engine.stage import Stage
from issuary._settings import value_of
from issuary._state.head import head_of
from issuary._state.layout import Layout
from issuary._storage.paths import canonical
from issuary.errors import ConfigurationError, RecordError
from shub_workflow.issuer._script import Script
from shub_workflow.utils.dupefilter import DupesFilterProtocol

logger = logging.getLogger("shub_workflow.issuer")


class Seen:
    """Connects a script's `seen` and `load_last_outputs` to the stage's history of ids."""

    def __init__(self, script: Script, current_stage: Callable[[], Stage], find_layout: Callable[[], Layout]) -> None:
        self._script, self._current_stage, self._find_layout = script, current_stage, find_layout
        self._stock_filter = _StockFilter(self)
        self.public_filter: DupesFilterProtocol = self._stock_filter
        self._requests: list[Preload] = []
        self._stage: Stage | None = None
        self._added_early: dict[str, None] = {}
        self._preview: IdIndex | None = None

    @property
    def is_replaced(self) -> bool:
        return self.public_filter is not self._stock_filter

    @property
    def _days(self) -> float | None:
        days: float | None = value_of(self._script, "LOAD_DELIVERED_IDS_DAYS")
        return days

    def lacks_request(self) -> bool:
        return self._days is not None and not self._requests

    def looks_elsewhere(self) -> bool:
        """Whether it loads ids from other folders than the stage's own output."""
        if not self._requests:
            return False
        folders = {canonical(folder) for preload in self._requests for folder in preload.folders}
        return bool(folders - {canonical(os.fspath(getattr(self._script, "output_folder", "")))})

    def request(self, preload: Preload) -> None:
        if self._days is None:
            raise ConfigurationError(
                "load_last_outputs needs a window, the number of days to look back. Set LOAD_DELIVERED_IDS_DAYS."
            )
        self._requests.append(preload)
        self._preview = None
        if self._stage:
            self._load(self._current_stage(), preload)

    def start(self, stage: Stage) -> None:
        self._stage, self._preview = stage, None
        stage.ledger.stats["urls/seen"] += len(stage.ids)
        for preload in self._requests:
            self._load(stage, preload)
        while self._added_early:
            self.add_by_user(self._added_early.popitem()[0])

    def stop(self) -> None:
        if self.is_replaced and hasattr(self.public_filter, "close"):
            self.public_filter.close()

    def tell_replacement(self, stage: Stage, path: str) -> None:
        with io.BufferedReader(stage.layout.store.open(path)) as lines:
            for line in lines:
                self.public_filter.add(json.loads(line))

    def asked_by_user(self, item_id: str) -> bool:
        if self._stage:
            return item_id in self._current_stage().ids
        return item_id in self._added_early or item_id in self._read_only_index()

    def add_by_user(self, item_id: str) -> None:
        if not self._stage:
            self._added_early[item_id] = None
        elif item_id not in (stage := self._current_stage()).ids:
            stage.ids.add(item_id)
            stage.history.is_shareable = False

    def _load(self, stage: Stage, preload: Preload) -> None:
        loaded: Counter[str] = Counter()
        store, known = stage.layout.store, len(stage.ids)
        if self.is_replaced and not stage.config.is_dry_run:
            for folder in preload.folders:
                for _, texts in preload.ids_in(store, preload.files(store, folder, stage.ids.first_day), loaded):
                    for text in texts:
                        self.public_filter.add(text)
        elif stage.config.restart:
            forgotten = preload.skip(store, stage.history)
            logger.info("Restarting, so the ids of %d earlier batch files are not loaded.", forgotten)
        else:
            preload.load(stage.config.real_layout, stage.history, loaded)
            _loggers.routine.info(
                "%d ids are remembered, %d of them just read from files.", len(stage.ids), loaded.total()
            )
        stage.ledger.stats["urls/seen"] += max(loaded.total(), len(stage.ids) - known)
        stage.ledger.stats.update({f"urls/seen/{source}": count for source, count in loaded.items() if source})

    def _read_only_index(self) -> IdIndex:
        """The stored history, for a constructor that asks `seen`. Only `run` may claim the stage."""
        if self._preview is None:
            layout = self._find_layout()
            layout.store.check(layout.root)
            history = History(layout, None, self._days, None)
            history.load(head_of(layout))
            for preload in self._requests:
                preload.load(layout, history, Counter())
            self._preview = history.ids
        return self._preview


class _StockFilter:
    """`seen` as long as the script has not replaced it."""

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
