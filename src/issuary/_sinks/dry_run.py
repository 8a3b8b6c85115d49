"""The sink of a dry run, which shows each batch instead of writing it."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from issuary._engine.blocks.block import QueueKey
from issuary._engine.config import StageConfig
from issuary._engine.output.publishing import Commit
from issuary._engine.sink import Sink, Target
from issuary._formats.records import Record, encode_line
from issuary._state.counters import Balance
from issuary._state.head import Delivery


@dataclass(frozen=True)
class Preview:
    """A batch that a dry run would write."""

    path: str
    slot: str | None
    count: int
    records: Iterator[Record]


class DryRunSink(Sink):
    """Names batches as the real sink would, and gives them to `show`."""

    def __init__(self, real: Sink, show: Callable[[Preview], object]) -> None:
        """The `real` sink is never opened."""
        self._real, self._show = real, show

    def check(self, config: StageConfig) -> None:
        self._real.check(config)

    def target_of(self, key: QueueKey, records: int) -> Target:
        return Target("batch", partial(self._write, self._real.target_of(key, records).path, key[0], records))

    def _write(self, real_path: str, slot: str | None, count: int, records: Iterator[Record], path: str) -> None:
        self._show(Preview(real_path, slot, count, records))
        Path(path).touch()

    def publish(self, commit: Commit, staged: Sequence[Delivery]) -> None:
        """The staged files are empty."""


def print_preview(preview: Preview) -> None:
    """Print a batch's records, as a command or a script does."""
    print(f"Would write {preview.count:,} to {preview.path}:", file=sys.stderr, flush=True)
    is_utf8 = (getattr(sys.stdout, "encoding", None) or "").lower() == "utf-8"
    for record in preview.records:
        line = encode_line(record).decode()
        print(line[:-1] if is_utf8 else json.dumps(json.loads(line)), flush=True)


def print_balance(balance: Balance) -> None:
    counts = ", ".join(f"{name} {getattr(balance, name):,}" for name in Balance.__struct_fields__)
    print(f"Dry run, so nothing was changed: {counts}.", file=sys.stderr)
