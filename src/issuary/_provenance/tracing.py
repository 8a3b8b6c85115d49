"""`issuary trace`: what each stage knows of a record, and what it would do to the record's original."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from issuary._pipeline.plan import Instance, Pipeline
from issuary._provenance.delivered_file import name_file
from issuary._provenance.findings import Finding, day_text, findings_of
from issuary._provenance.gone import removal_by
from issuary._provenance.originals import Originals
from issuary._provenance.place import Member, Place
from issuary._provenance.probe import Answer, Question
from issuary._provenance.waiting_file import waiting_for
from issuary._provenance.wanted import Wanted
from issuary._state.lineage import Reading
from issuary._storage import Stores
from issuary._storage.paths import shown
from issuary.errors import ConfigurationError, IssuaryError, RecordError

_TIME_TO_PROBE_SECS = 120
_MOST_IN_AN_INPUT = 20


class Original(Struct):
    """A record with the id, in an input of a first stage."""

    stage: str
    input: str
    line: int
    record: str
    day: str
    """The day on which the stage read the input."""
    is_certain: bool = True
    """False if the record lacks some fields of the id, and only agrees in the others."""


class StageTrace(Struct):
    """What one instance of a stage knows of the record."""

    stage: str
    findings: list[Finding]


class Trace(Struct):
    """All that was found out about one id. `msgspec.to_builtins` makes it JSON."""

    id: str
    stages: list[StageTrace]
    originals: list[Original] = []
    """The originals that were found, oldest first. Those in the latest input are run dry."""
    inputs_searched: int = 0
    inputs_gone: int = 0
    inputs_left: int = 0
    """How many older inputs lie past the limit of the search."""
    notes: list[str] = []

    @property
    def is_found(self) -> bool:
        has_finding = any(not finding.is_blank for stage in self.stages for finding in stage.findings)
        return has_finding or any(original.is_certain for original in self.originals)


def trace(store: Stores, pipeline: Pipeline, values: list[str], most_inputs: int = 0, most_batches: int = 0) -> Trace:
    """Find out what became of a record, without changing anything. `values` has its id, or each field of that.

    With both limits at 0 only the states are read, so no other file is opened, no cloud is asked and no script is run.
    """
    place = Place(store, pipeline)
    try:
        wanted = {member: Wanted(values, member.state, place.states) for member in place.members}
    except RecordError as error:
        raise ConfigurationError(f"{' '.join(values)!r} is no id: {error}. Give a value for each id field.") from None
    stages = {
        member.instance.name: StageTrace(member.name, findings_of(member.state, wanted[member])) for member in wanted
    }
    result = Trace(wanted[place.members[0]].as_given, list(stages.values()))
    widths = {len(fields): fields for state in place.states if (fields := state.head.id_fields) and fields != ["id"]}
    if widths and len(values) not in widths and not result.is_found:
        result.notes.append(f"An id there is made of {', '.join(widths[max(widths)])}: give one value for each.")
    search = _Search(place, result, stages, wanted)
    if most_batches:
        search.look_through_files(most_batches)
    if most_inputs:
        with place.reaching_jobs():
            for member in place.members:
                if not place.order.feeders(member.instance):
                    search.look_through_inputs(member, most_inputs)
    search.note_removals()
    return result


class _TracedInput(NamedTuple):
    """An input of a first stage, and its lines that have the id, by their numbers."""

    location: str
    day: str
    lines: dict[int, bytes]
    is_certain: bool


class _Search:
    """Looks for the record outside the states, and adds what follows from it to a trace."""

    def __init__(
        self, place: Place, result: Trace, stages: dict[str, StageTrace], wanted: dict[Member, Wanted]
    ) -> None:
        self._place, self._result, self._stages, self._wanted = place, result, stages, wanted
        self._originals = Originals(place.store)

    def look_through_files(self, most_files: int) -> None:
        """Search the files that the stages have published, and those that wait for them."""
        for member, wanted in self._wanted.items():
            if note := name_file(self._place, member, wanted, self._findings(member.instance), most_files):
                self._result.notes.append(note)
        for instance in self._place.issuers:
            if waiting := waiting_for(self._place, instance, self._wanted, most_files):
                findings = self._findings(instance)
                findings[:] = [*(finding for finding in findings if not finding.is_blank), waiting]

    def look_through_inputs(self, member: Member, most_inputs: int) -> None:
        """Search a first stage's latest inputs for the original, and run it dry."""
        found = list(self._inputs_with_the_id(member, most_inputs))
        found = [one for one in found if one.is_certain] or self._likeliest(member, found)
        if not found:
            return
        for one in reversed(found):
            name = self._shown(member, one.location)
            self._result.originals += [
                Original(member.name, name, number, line.decode(errors="replace").strip(), one.day, one.is_certain)
                for number, line in one.lines.items()
            ]
        came_again = sum(len(one.lines) for one in found if one.is_certain) > 1
        if member.instance.script:
            self._run_dry(member.instance, self._question(member, found[0]), came_again, [])
        else:
            self._note_repeat(member.instance, came_again)

    def note_removals(self) -> None:
        """Say of each stage that tracks changes whether the id has gone. One finding stands for all its slots."""
        trackers: dict[str, list[Member]] = {}
        for member in self._place.members:
            if member.state.head.lineage.tracks_changes:
                trackers.setdefault(member.state.layout.output, []).append(member)
        certain = [one for one in self._result.originals if one.is_certain]
        last_read = f"on {certain[-1].day} (UTC), in {certain[-1].input}" if certain else None
        for slots in trackers.values():
            findings = {name: stage.findings for name, stage in self._stages.items()}
            traces = [self._stages[member.instance.name] for member in slots]
            if removal := removal_by(self._place, slots, findings, last_read):
                if len(slots) > 1:
                    whole_stage = StageTrace(slots[0].instance.stage, [removal])
                    self._result.stages.insert(self._result.stages.index(traces[0]), whole_stage)
                else:
                    traces[0].findings.insert(0, removal)
            # An id belongs to one slot, so the others have nothing to add.
            if removal or any(one.kind in ("known", "gone") for trace in traces for one in trace.findings):
                for trace in traces:
                    trace.findings[:] = [finding for finding in trace.findings if not finding.is_blank]

    def _inputs_with_the_id(self, member: Member, most_inputs: int) -> Iterator[_TracedInput]:
        """Yield the stage's inputs that have the id, the latest first."""
        result, searched = self._result, set()
        try:
            days: dict[Reading, int] = {}
            for step in reversed(member.steps):
                for reading in reversed(step.read):
                    if reading.name:
                        days.setdefault(reading, step.day)
            result.inputs_left += max(0, len(days) - most_inputs)
            for reading in list(days)[:most_inputs]:
                if not (location := self._originals.locate(member, reading)):
                    result.inputs_gone += 1
                elif location not in searched:
                    searched.add(location)
                    result.inputs_searched += 1
                    if (one := self._searched(member, location, day_text(days[reading]))).lines:
                        yield one
        except IssuaryError as error:
            result.notes.append(f"The inputs of {member.name} could not all be searched: {error}")

    def _searched(self, member: Member, location: str, day: str) -> _TracedInput:
        wanted, source = self._wanted[member], self._originals.source_of(member, location)
        certain, possible = dict[int, bytes](), dict[int, bytes]()
        for number, line in enumerate(self._originals.lines_of(member, location), 1):
            if wanted.is_in(line, source=source):
                certain[number] = line
                if len(certain) == _MOST_IN_AN_INPUT:
                    break
            elif len(possible) < _MOST_IN_AN_INPUT and wanted.may_be_in(line, source):
                possible[number] = line
        return _TracedInput(location, day, certain or possible, is_certain=bool(certain))

    def _likeliest(self, member: Member, inputs: list[_TracedInput]) -> list[_TracedInput]:
        """Choose among inputs whose records lack a part of the id: the latest to which the script gives no other."""
        if not member.instance.script:
            return inputs
        wanted, is_stamped = self._wanted[member], member.state.head.stamps
        for one in inputs:
            answer = self._probe(member.instance, self._question(member, one))
            if isinstance(answer, str) or not (answer.passed or answer.rejections):
                return [one]
            if any(wanted.is_in(line, is_stamped) for _, line in answer.passed):
                return [one._replace(is_certain=len(one.lines) == 1)]
        return []

    def _question(self, member: Member, one: _TracedInput) -> Question:
        spider = self._originals.job_value(one.location, "spider") if member.consumed_tag else None
        return Question(b"".join(line.rstrip() + b"\n" for line in one.lines.values()), one.location, spider)

    @staticmethod
    def _shown(member: Member, location: str) -> str:
        return f"job {location}" if member.consumed_tag else shown(location)

    def _findings(self, instance: Instance) -> list[Finding]:
        if instance.name not in self._stages:
            self._result.stages.append(self._stages.setdefault(instance.name, StageTrace(instance.name, [])))
        return self._stages[instance.name].findings

    def _note_repeat(self, instance: Instance, came_again: bool) -> None:
        findings = self._findings(instance)
        member = next((member for member in self._place.members if member.instance is instance), None)
        if came_again and member and member.keeps_ids and any(f.kind in ("written", "queued") for f in findings):
            findings.append(Finding("repeat", "it came more than once, and any record after the first is a repeat"))

    def _run_dry(self, instance: Instance, question: Question, came_again: bool, passed_by: list[Instance]) -> None:
        findings, answer = self._findings(instance), self._probe(instance, question)
        findings[:] = [finding for finding in findings if finding.kind != "not remembered"]
        if isinstance(answer, str):
            findings.append(Finding("not tried", f"could not be run dry: {answer}", reason=answer))
            return
        if not answer.passed:
            for reason in answer.rejections[-1:]:
                findings.append(
                    Finding("would be rejected", f"run dry, it rejects the record: {reason}", reason=reason)
                )
            if not answer.rejections:
                findings.append(Finding("filtered", "run dry, it filters the record out"))
            return
        findings.append(Finding("passes", "run dry, it lets the record through"))
        self._note_repeat(instance, came_again)
        for reader in self._place.fed_by(instance):
            lines = b"".join(line for slot, line in answer.passed if None in (slot, reader.slot) or slot == reader.slot)
            if lines and reader not in passed_by:
                name = os.path.join(reader.reads, "traced.jl")
                self._run_dry(reader, Question(lines, name), came_again, [*passed_by, instance])

    def _probe(self, instance: Instance, question: Question) -> Answer | str:
        """Run the records dry through the script. Return its answer, or the reason why there is none."""
        with tempfile.NamedTemporaryFile() as answer:
            command = [sys.executable, "-P", "-m", Question.__module__, answer.name, instance.script, *instance.argv]
            try:
                done = subprocess.run(
                    command,
                    input=msgspec.msgpack.encode(question),
                    cwd=self._place.root,
                    capture_output=True,
                    check=False,
                    timeout=_TIME_TO_PROBE_SECS,
                )
            except subprocess.TimeoutExpired:
                return f"it did not end within {_TIME_TO_PROBE_SECS} s"
            if done.returncode not in (0, 3):
                return done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return msgspec.msgpack.decode(answer.read(), type=Answer)
