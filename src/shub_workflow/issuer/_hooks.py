"""A script's hooks, in the form in which the engine's run calls them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from issuary._engine.blocks.block import QueueKey
from issuary._engine.config import RunConfig
from issuary._engine.run import Process
from issuary.errors import ConfigurationError
from shub_workflow.issuer._records import Records
from shub_workflow.issuer._script import Script


class ScriptHooks:
    """Adapts a script to the engine's `Run`. It rebuilds the run's config after the script changes a setting."""

    def __init__(
        self, script: Script, records: Records, make_config: Callable[[], RunConfig], after_input: Callable[[], None]
    ) -> None:
        self._after_input = after_input
        self._script, self._records, self._make_config = script, records, make_config
        self._config: RunConfig | None = None
        self.begin_input, self.run_on, self.parse = records.begin_input, records.run_on, records.parse
        self.retry_item = records.retry_item

    def config(self) -> RunConfig:
        self._config = self._config or self._make_config()
        return self._config

    def forget_config(self) -> None:
        self._config = None

    def inputs(self) -> Iterator[tuple[str, Process]]:
        for name, args in self._script.get_new_inputs():
            if not isinstance(name, str):
                raise ConfigurationError(f"get_new_inputs named an input {name!r}. Names are stored, so use text.")
            yield name, partial(self._script.process_input, name, args)

    def count(self, calls: list[tuple[str, str, tuple[Any, ...]]]) -> None:
        for method, key, arguments in calls:
            getattr(self._script.stats, method)(key, *arguments)

    def has_had_enough(self) -> bool:
        return self._records.records_left <= 0

    def after_input(self) -> None:
        self._records.go_one_by_one()
        self._after_input()
        self._script._upload_stats_if_due()

    def explode(self, record: Any) -> list[Any]:
        return self._script.explode_input_record(record)

    def send_file(self, key: QueueKey) -> None:
        self._records.settle().queues.send(key, self._script.send_file)

    def flush_files(self) -> None:
        self._script.flush_files()
