"""`--dry-run`: the stage runs in a temporary folder, on a reading of its real state, and prints its records."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from issuary._engine.blocks.block import QueueKey
from issuary._engine.config import StageConfig
from issuary._engine.output.outbox import Target
from issuary._engine.rejects.judging import Keeping
from issuary._engine.stage import Stage
from issuary._engine.state.counters import Balance
from issuary._engine.state.head import Head, read_head
from issuary._engine.state.layout import HEAD, Layout
from issuary._engine.state.states import State, keeping_up
from issuary._formats.records import Record, encode_line
from shub_workflow.issuer._owner import Owner


class DryOwner(Owner):
    """The `Owner` of a dry run. It prints each batch instead of writing it, and does nothing after a commit."""

    def redirect(self, config: StageConfig) -> StageConfig:
        self._folder = tempfile.TemporaryDirectory(prefix="issuary-dry-")
        state, output = (os.path.join(os.path.realpath(self._folder.name), name) for name in ("state/stage", "out"))
        return replace(
            config,
            layout=Layout(config.layout.store, state, output),
            output=config.output._replace(has_manifest=False),
            keeping=Keeping.IN_STATE,
        )

    def load_real_state(self, stage: Stage) -> None:
        def load_history(state: State) -> Head:
            stage.history.load(state.head, stage.config.restart, state.layout)
            return state.head

        real = stage.config.real_layout
        head = keeping_up(State(real, read_head(real.store, real.path(HEAD))[0]), load_history)
        stage.inputs.load(head)
        stage.user_state.load(head.committed_state)

    def target_of(self, key: QueueKey, records: int) -> Target:
        print(f"Would write {records:,} to {super().target_of(key, records).path}:", file=sys.stderr, flush=True)
        return Target(os.path.join(self.stage.layout.output, os.urandom(8).hex()), _show)

    def note_staged(self, paths: list[str]) -> None:
        pass

    def announce(self, path: str, digest: str) -> None:
        pass

    def accept_ids(self, path: str) -> None:
        pass

    def retire(self, names: list[str]) -> None:
        pass

    def close(self, balance: Balance) -> None:
        counts = ", ".join(f"{name} {getattr(balance, name):,}" for name in Balance.__struct_fields__)
        print(f"Dry run, so nothing was changed: {counts}.", file=sys.stderr)
        self._folder.cleanup()


def _show(records: Iterator[Record], path: str) -> None:
    for record in records:
        line = encode_line(record).decode()
        is_utf8 = (getattr(sys.stdout, "encoding", None) or "").lower() == "utf-8"
        print(line[:-1] if is_utf8 else json.dumps(json.loads(line)), flush=True)
    open(path, "x").close()
