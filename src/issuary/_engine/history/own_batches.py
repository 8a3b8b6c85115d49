"""What a stage's history notes about the stage's own batches, so that nobody needs to read them for their ids."""

import os
from collections.abc import Iterable

from issuary._engine.config import StageConfig
from issuary._engine.files.names import time_in_name
from issuary._engine.history.history import History
from issuary._engine.history.importing import content_mark


class OwnBatches:
    """Marks the stage's batches as loaded, and says whether other stages may use its history in their place."""

    def __init__(self, config: StageConfig, history: History) -> None:
        self.has_unremembered_ids = False
        """Whether any record was queued without its id being remembered."""
        self.drops_remembered_ids = True
        self.has_own_filter = False
        """Whether a script keeps the ids in a filter of its own, and not in the history."""
        self._config, self._history = config, history

    @property
    def _is_lasting(self) -> bool:
        return self._config.keeps_ids and not self.has_own_filter

    def note_staged(self, paths: list[str]) -> None:
        """Note that a batch's files will appear at these paths."""
        history = self._history
        if any(os.path.dirname(path) != self._config.layout.output for path in paths):
            history.is_shareable = False
        if self._is_lasting and not self.has_unremembered_ids:
            for path in paths:
                if path not in history.files:
                    # The stage's paths are canonical, so each is its own `published_mark`.
                    history.files.add(path)

    def note_published(self, files: Iterable[tuple[str, str]]) -> None:
        """Mark each path by its digest too if its name has no time, as another stage's file may later get that name."""
        marks = self._history.files
        for path, digest in files:
            if not time_in_name(path) and path in marks and content_mark(digest) not in marks:
                marks.add(content_mark(digest))

    def review_sharing(self) -> None:
        """Let other stages use the history only while it holds exactly the ids that the stage's batches do."""
        output = self._config.output
        has_ids = output.shape.has_stamps and output.shape.leaves_alone("id") and output.formats[0].syntax == "jl"
        is_plain = has_ids and self.drops_remembered_ids and not output.has_own_writer
        self._history.is_shareable = bool(self._history.is_shareable and is_plain and self._is_lasting)
