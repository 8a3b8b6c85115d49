"""Running an issuer in temporary folders, for tests."""

import inspect
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any

from issuary import _clock
from issuary._engine.files.names import is_for_readers
from issuary._engine.files.reading import line_blocks, read_file
from issuary._engine.rejects.stored import read_rejected, rejected_files
from issuary._formats.kinds import format_of
from issuary._formats.options import OF_OWN_FILES
from issuary._formats.records import Record, decode_record, encode_line
from issuary._state.states import states_in
from issuary._storage import Stores
from issuary.errors import ConfigurationError
from shub_workflow.issuer import IssuerScript, IssuerScriptWithFileSystemInput, IssuerScriptWithSCJobInput
from shub_workflow.script import BaseScript
from shub_workflow.utils.contexts import script_args

CRASH_POINTS = ("processed", "prepared", "committed", "published", "retired")
"""The steps of a commit, after each of which a run can be crashed."""

StageClass = type[IssuerScript[Any, Any]]


class _SimulatedKill(BaseException):
    """Stands in for a kill. It is no `Exception`, so no hook catches it."""


@dataclass
class Result:
    """What one run did."""

    batches: dict[str, list[Record]]
    """The files that appeared, by their path within the output folder."""
    rejected: list[Record]
    """All the rejected records that the stage now keeps, each with `input`, `line`, `reason` and `original`."""
    stats: dict[str, Any]
    crashed: bool
    issuer: Any = field(repr=False)

    @property
    def records(self) -> list[Record]:
        """The records of all this run's batches."""
        return [record for records in self.batches.values() for record in records]


class Rig:
    """Runs an issuer class in temporary folders, as often as you like, and keeps its state between runs.

    Keywords replace the attributes of the class.
    """

    def __init__(self, stage: StageClass, **attributes: Any) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="issuary-rig-")).resolve()
        """Holds `in`, `out` and `state`, and is deleted with the rig."""
        self.records: list[Record] = []
        """The records that all runs so far have written."""
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._stage, self._attributes = stage, attributes
        self._clock_offset = 0.0
        self._fed = 0
        self._published: set[str] = set()
        (self.folder / "in").mkdir()

    def feed(self, records: Iterable[Any]) -> None:
        """Add one input file. A record that is given as bytes is written as it is."""
        if not issubclass(self._stage, IssuerScriptWithFileSystemInput):
            raise ConfigurationError(f"{self._stage.__name__} reads no files. For job input, use local_cloud.add_job.")
        self._fed += 1
        slot = self._attributes.get("input_slot", self._stage.input_slot)
        path = self.folder / "in" / f"{'' if slot is None else f'{slot}_'}{self._fed:06}.jl"
        path.write_bytes(b"".join(line if isinstance(line, bytes) else encode_line(line) for line in records))

    def move_clock(self, **period: float) -> None:
        """Move the clock for this rig's later runs. The keywords are those of `timedelta`, such as `days=31`."""
        self._clock_offset += timedelta(**period).total_seconds()

    def run(
        self, records: Iterable[Any] | None = None, argv: Sequence[str] = (), crash_after: str | None = None
    ) -> Result:
        """Feed the records, if any, run one cycle, and close the stage.

        With `crash_after`, which is one of `CRASH_POINTS`, the run is killed after that step of the first commit that
        follows a record.
        """
        if crash_after not in (None, *CRASH_POINTS):
            raise ConfigurationError(f"{crash_after!r} is none of the crash points {', '.join(CRASH_POINTS)}.")
        if records is not None:
            self.feed(records)
        issuer = self._construct(list(argv))
        crashed = True

        def crash_if_due(step: str) -> None:
            if step == crash_after and issuer._stage_driver.ledger.balance.read:
                issuer._loop_has_started = False  # As after a kill, nothing is to close.
                raise _SimulatedKill

        issuer._stage_driver.on_step = crash_if_due
        _clock.offset += self._clock_offset
        try:
            with suppress(_SimulatedKill):
                issuer.run()
                crashed = False
        finally:
            _clock.offset -= self._clock_offset
        result = Result(self._new_batches(), self._rejected(), issuer._current_stats(), crashed, issuer)
        self.records += result.records
        return result

    def _construct(self, argv: list[str]) -> IssuerScript[Any, Any]:
        """Build the issuer with the rig's folders. It asks no cloud, unless it reads jobs."""
        stage, output = self._stage, str(self.folder / "out")
        places = {"input_folder": str(self.folder / "in"), "output_folder": output, "processed_folder": None}
        attributes = places | {"state_folder": str(self.folder / "state")} | self._attributes
        methods: dict[str, Any] = {
            "load_last_outputs": lambda issuer, _, *args, **kwargs: stage.load_last_outputs(
                issuer, [output], *args, **kwargs
            ),
            "_is_the_program": lambda issuer: False,
        }
        if not issubclass(stage, IssuerScriptWithSCJobInput):
            methods["project_required"] = False
            if stage.get_project_running_spiders is BaseScript.get_project_running_spiders:
                methods["get_project_running_spiders"] = lambda *args, **kwargs: set()
        with script_args(argv):
            issuer: IssuerScript[Any, Any] = type(stage.__name__, (stage,), methods | attributes)()
        for name, value in attributes.items():
            if not inspect.isfunction(value):
                setattr(issuer, name, value)  # Its constructor may have set its own.
        issuer.args.loop_mode = 0
        return issuer

    def _new_batches(self) -> dict[str, list[Record]]:
        store, batches = Stores(), {}
        for path in sorted(map(str, filter(Path.is_file, (self.folder / "out").rglob("*")))):
            if path not in self._published and is_for_readers(path):
                self._published.add(path)
                lines = chain.from_iterable(
                    line_blocks(read_file(store, path, None, OF_OWN_FILES)) if format_of(path) else ()
                )
                records = map(decode_record, filter(bytes.strip, lines))
                batches[os.path.relpath(path, self.folder / "out")] = list(records)
        return batches

    def _rejected(self) -> list[Record]:
        states = states_in(Stores(), [str(self.folder / "state")])
        entries = (entry for at in states for path in rejected_files(at.layout) for entry in read_rejected(*at, path))
        return [decode_record(entry.as_line()) for entry in entries if not entry.gzip_part]


def run_stage(stage: StageClass, records: Iterable[Any], **attributes: Any) -> Result:
    """Run an issuer class once on these records, and return what it wrote. Keywords replace its attributes."""
    return Rig(stage, **attributes).run(records)
