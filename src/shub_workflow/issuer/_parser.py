"""A script's record hooks, as the engine's parser.

A hook that looks at the stage could tell that records are collected and not yet queued. So the rest of its input then
goes one by one.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from issuary._cloud.retries import is_cloud_error
from issuary._engine.blocks.block import Block, Rules, Text, source_text
from issuary._engine.blocks.ids import id_text
from issuary._engine.parser import Parser
from issuary._engine.run import Run
from issuary._engine.stage import Stage
from issuary.errors import ConfigurationError
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._routing import RoutingHooks
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._worker_stats import WorkerStats

_STORAGE_LIBRARIES = ("boto", "aiobotocore", "gcsfs", "google.api_core", "google.auth", "google.cloud", "obstore")


class ScriptParser(Parser):
    """Runs a script's record hooks."""

    def __init__(self, script: Script, claimed_run: Callable[[], Run], routing: RoutingHooks) -> None:
        super().__init__(lambda item: script.build_item_id(item), one_by_one=routing)
        self._script, self._claimed_run = script, claimed_run
        self._worker_stats: WorkerStats | None = None
        self._totals: tuple[list[object], int, Counter[str]] | None = None

    def begin_input(self) -> None:
        super().begin_input()
        script = self._script
        self.build_id = script.build_item_id if overridden(script, "build_item_id") else script._id_fields.of

    @property
    def stage(self) -> Stage:
        """The stage, as a hook may see it."""
        return self.look_at_stage()

    def look_at_stage(self) -> Stage:
        """Queue the records that are collected, and each later one of this input at once."""
        self.go_one_by_one()
        return self._claimed_run().admission.flush()

    # The hooks

    def explodes(self) -> bool:
        return bool(self._script.explode_input_items or overridden(self._script, "explode_input_record"))

    def explode(self, record: Any) -> list[Any]:
        return self._script.explode_input_record(record)

    def adapter(self) -> Callable[[Any], Any] | None:
        return self._script.adapt_input_item if overridden(self._script, "adapt_input_item") else None

    def processor(self) -> Callable[[Any, Any], None]:
        return self._script.process_item if overridden(self._script, "process_item") else self.process

    def is_fault_of_record(self, error: Exception) -> bool:
        is_of_a_store = type(error).__module__.startswith(_STORAGE_LIBRARIES)
        return super().is_fault_of_record(error) and not (is_of_a_store or is_cloud_error(error))

    def take_item(self, item: Any, input_name: str) -> None:
        run = self._claimed_run()
        if run.reader.attempt is None:
            self.go_one_by_one()
        run.heartbeat.note_progress()
        super().take_item(item, input_name)

    def holds_instead(self, item: Any) -> bool:
        """Collect an item that a hook issues by itself, if it must not overtake its round. Say whether it must not."""
        admission = self._claimed_run().admission
        if not self._holds_records or self.one_by_one.is_second_pass:
            return False
        self._collect(item, id_text(item.get("id")))
        if not self.is_counted:
            admission.counts.created += 1
        return True

    # Counts that hooks read

    def processed_count(self) -> int:
        return self.stage.ledger.processed if self.in_worker else self.admission.processed

    def processed_by_source(self) -> Counter[str]:
        """Return the counts with the collected records, which need not be admitted for that."""
        sources, ledger = self._collector.sources, self._claimed_run().books.ledger
        if self.in_worker:
            return self.stage.ledger.processed_by_source
        if not sources:
            return self.admission.stage.ledger.processed_by_source
        counted, done, totals = self._totals or ([], 0, Counter())
        if counted is not sources or done > len(sources):
            done, totals = 0, ledger.processed_by_source.copy()
        for source in sources[done:]:
            totals[source_text(source)] += 1
        self._totals = sources, len(sources), totals
        return totals

    # In a worker

    def parse(self, texts: list[Text], rules: Rules) -> Block:
        user_state = self._claimed_run().books.user_state
        if not self.in_worker:
            user_state.savepoint()
            self._worker_stats = WorkerStats(self._script)
        block = super().parse(texts, rules)
        if user_state.has_changed():
            raise ConfigurationError(
                "With parallel_workers, hooks run in other processes, where changes to committed_state would be lost. "
                "Leave it alone in record hooks, or unset parallel_workers."
            )
        return block

    def _parse_part(self, text: Text) -> None:
        super()._parse_part(text)
        text.part.stats = self._worker_stats.take_calls() if self._worker_stats else []

    def replay_stats(self, calls: list[tuple[str, str, tuple[Any, ...]]]) -> None:
        for method, key, arguments in calls:
            getattr(self._script.stats, method)(key, *arguments)
