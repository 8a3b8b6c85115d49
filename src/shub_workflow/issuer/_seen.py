"""`seen`: the stage's own index, perhaps a user's filter in its place, and what `load_last_outputs` adds."""

import io
import json
import logging
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from issuary._engine.blocks.ids import id_text
from issuary._engine.files.names import time_in_name
from issuary._engine.history.history import History
from issuary._engine.history.importing import Preload, content_mark
from issuary._engine.history.index import IdIndex
from issuary._engine.stage import Stage
from issuary._engine.state.head import read_head
from issuary._engine.state.layout import HEAD, Layout
from issuary._formats.records import encode_line
from issuary._settings import value_of
from issuary._storage.paths import canonical
from issuary.errors import ConfigurationError, RecordError
from shub_workflow.issuer._script import Script
from shub_workflow.utils.dupefilter import DupesFilterProtocol

logger = logging.getLogger("shub_workflow.issuer")


class Seen:
    """Connects a script's `seen` and `load_last_outputs` to the stage's history of ids."""

    def __init__(self, script: Script, settled_stage: Callable[[], Stage], find_layout: Callable[[], Layout]) -> None:
        self.was_bypassed = False
        """Whether any record was queued without its id being remembered."""
        self._script, self._settled_stage, self._find_layout = script, settled_stage, find_layout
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
        folders = {canonical(folder) for preload in self._requests for folder in preload.folders}
        return bool(folders - {canonical(os.fspath(self._script.output_folder))})

    def request(self, preload: Preload) -> None:
        if self._days is None:
            raise ConfigurationError(
                "load_last_outputs needs a window, the number of days to look back. Set LOAD_DELIVERED_IDS_DAYS."
            )
        self._requests.append(preload)
        self._preview = None
        if self._stage:
            self._load(self._settled_stage(), preload)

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
        """Mark the stage's own batches as loaded. Their ids are in its history, so no later run needs to read them."""
        if any(os.path.dirname(path) != stage.layout.output for path in paths):
            stage.history.lends = False
        if self._is_lasting(stage) and not self.was_bypassed:
            for path in paths:
                if path not in stage.history.files:
                    # The stage's paths are canonical, so each is its own `published_mark`.
                    stage.history.files.add(path)

    def note_own_content(self, stage: Stage, path: str, digest: str) -> None:
        """Mark a batch by its content too if its name has no time, as another stage's file may later get that name."""
        if not time_in_name(path) and path in stage.history.files and content_mark(digest) not in stage.history.files:
            stage.history.files.add(content_mark(digest))

    def review_lending(self, stage: Stage) -> None:
        """Let other stages use this history only while it holds exactly the ids that the stage's batches do."""
        output = stage.config.output
        has_ids = output.shape.has_stamps and output.shape.leaves_alone("id") and output.formats[0].syntax == "jl"
        is_plain = (
            has_ids and self._script.dedupe and not output.has_own_writer and not stage.config.rounds.tracks_changes
        )
        stage.history.lends = bool(stage.history.lends and is_plain and self._is_lasting(stage))

    def _is_lasting(self, stage: Stage) -> bool:
        return stage.config.keeps_ids and not self.is_replaced

    def asked_by_user(self, item_id: str) -> bool:
        if self._stage:
            return item_id in self._settled_stage().ids
        return item_id in self._added_early or item_id in self._read_only_index()

    def add_by_user(self, item_id: str) -> None:
        if not self._stage:
            self._added_early[item_id] = None
        elif item_id not in (stage := self._settled_stage()).ids:
            stage.ids.add(item_id)
            stage.history.lends = False

    def _load(self, stage: Stage, preload: Preload) -> None:
        loaded: Counter[str] = Counter()
        store, known = stage.layout.store, len(stage.ids)
        if self.is_replaced and stage.layout is stage.config.real_layout:
            for folder in preload.folders:
                for _, texts in preload.ids_in(store, preload.files(store, folder, stage.ids.first_day), loaded):
                    for text in texts:
                        self.public_filter.add(text)
        elif stage.config.restart:
            forgotten = preload.skip(store, stage.history)
            logger.info("Restarting, so the ids of %d earlier batch files are not loaded.", forgotten)
        else:
            preload.load(stage.config.real_layout, stage.history, loaded)
            logger.info("%d ids are remembered, %d of them just read from files.", len(stage.ids), loaded.total())
        stage.ledger.stats["urls/seen"] += max(loaded.total(), len(stage.ids) - known)
        stage.ledger.stats.update({f"urls/seen/{source}": count for source, count in loaded.items() if source})

    def _read_only_index(self) -> IdIndex:
        """The stored history, for a constructor that asks `seen`. Only `run` may claim the stage."""
        if self._preview is None:
            layout = self._find_layout()
            layout.store.check(layout.root)
            history = History(layout, None, self._days, None)
            history.load(read_head(layout.store, layout.path(HEAD))[0])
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
