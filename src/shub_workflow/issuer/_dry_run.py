"""`--dry-run`: the stage runs in a temporary folder, on a reading of its real state, and prints its records."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from shub_workflow._engine.head import Head, read_head
from shub_workflow._engine.layout import HEAD, Layout
from shub_workflow._engine.ledger import Balance
from shub_workflow._engine.stage import Stage, StageSettings
from shub_workflow._engine.states import State, keeping_up
from shub_workflow._formats.kinds import GZIPPED_LINES
from shub_workflow._formats.lines import split_lines
from shub_workflow._formats.records import Record, encode_line


class DryRun:
    def __init__(self, records: int | None) -> None:
        self.records_left = records or sys.maxsize

    def redirect(self, settings: StageSettings) -> StageSettings:
        self.real_layout = real = settings.layout
        self._folder = tempfile.TemporaryDirectory(prefix="issuary-dry-")
        state, output = (os.path.join(os.path.realpath(self._folder.name), name) for name in ("state/stage", "out"))
        self._output = output
        return replace(
            settings,
            layout=Layout(real.store, state, output),
            output=settings.output._replace(formats=(GZIPPED_LINES,), has_manifest=False),
        )

    def take_over(self, stage: Stage, restart: bool) -> None:
        def load_history(state: State) -> Head:
            stage.history.load(state.head, restart, state.layout)
            return state.head

        real = self.real_layout
        head = keeping_up(State(real, read_head(real.store, real.path(HEAD))[0]), load_history)
        stage.inputs.load(head)
        stage.user_state.values.update(head.committed_state)
        stage.savepoint()

    def allowed(self, block: memoryview) -> memoryview:
        """The start of the block, up to the last record that is to be shown."""
        lines = []
        for line in split_lines(block):
            if self.records_left > 0:
                self.records_left -= not line.isspace()
                lines.append(line)
        return memoryview(b"".join(lines))

    def announce(self, destination: str, count: int) -> str:
        """Return where the batch goes instead."""
        print(f"Would write {count:,} to {destination}:", file=sys.stderr, flush=True)
        return os.path.join(self._output, os.urandom(8).hex())

    def show(self, records: Iterator[Record], path: str) -> None:
        for record in records:
            line = encode_line(record).decode()
            is_utf8 = (getattr(sys.stdout, "encoding", None) or "").lower() == "utf-8"
            print(line[:-1] if is_utf8 else json.dumps(json.loads(line)), flush=True)
        open(path, "x").close()

    def close(self, balance: Balance) -> None:
        counts = ", ".join(f"{name} {getattr(balance, name):,}" for name in Balance.__struct_fields__)
        print(f"Dry run, so nothing was changed: {counts}.", file=sys.stderr)
        self._folder.cleanup()
