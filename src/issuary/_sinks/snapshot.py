"""The sink of a snapshot: a folder in which each snapshot replaces the last.

All its files are in one commit. They are published beside the last snapshot's, or over those of the same name, and only
then are the others deleted. So a snapshot that fails leaves the last one as it was.
"""

from collections.abc import Sequence
from typing import Any

from issuary._engine.attempt import Attempt
from issuary._engine.run import Run
from issuary._sinks.folder import FolderSink
from issuary._state.head import Delivery
from issuary._storage.paths import follow


class SnapshotFolder(FolderSink):
    """Keeps the names of the latest snapshot's `files`, and of their `copies` by folder, in `committed_state`.

    From the commit of a new snapshot until their deletion, those of the last one are `superseded`.
    """

    def start(self, run: Run) -> None:
        super().start(run)
        self._run = run

    @property
    def _noted(self) -> dict[str, Any]:
        return self._run.books.user_state.values

    def before_first_cycle(self) -> None:
        """A killed run may have left files to publish."""
        self.let_replace(self._noted.get("superseded", {}))

    def before_listing(self) -> None:
        """Finish the snapshot that an earlier run has committed, or its files would count among the new one's."""
        self._run.commit(at_rest=True)
        self._delete_superseded()

    def begin(self, attempt: Attempt) -> None:
        """Mark the last snapshot as superseded. If the input does not count, that is undone with it."""
        noted, layout = self._noted, self.layout
        copies = {folder: noted.get("copies", {}).pop(folder, []) for folder in map(layout.name, layout.copies)}
        noted["superseded"] = {"": noted.pop("files", []), **copies}
        self.let_replace(noted["superseded"])

    def note_published(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            if delivery.folder:
                self._noted.setdefault("copies", {}).setdefault(delivery.folder, []).append(delivery.destination)
            else:
                self._noted.setdefault("files", []).append(delivery.destination)
        super().note_published(deliveries)

    def after_last_commit(self) -> None:
        # After a stop, tables wait for the next run.
        if not self._run.stage.queues.unstaged:
            self._delete_superseded()
            self._run.commit()

    def _delete_superseded(self) -> None:
        """Delete the files that the latest snapshot has not replaced. All that is committed must be published."""
        layout, noted, paths = self.layout, self._noted, []
        folders = {"": layout.output} | {layout.name(copy): copy for copy in layout.copies}
        for folder, names in noted.pop("superseded", {}).items():
            latest = noted.setdefault("copies", {}).setdefault(folder, []) if folder else noted.get("files", [])
            if folder in folders:
                paths += [follow(folders[folder], name) for name in set(names).difference(latest)]
            else:
                latest += names  # It gets no copies any more. They go when it does again.
        layout.store.each(layout.store.delete, paths)
        layout.store.sync()
        self.let_replace({})
