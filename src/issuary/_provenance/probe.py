"""A program that runs a few records dry through a script, on an empty history: probe.py ANSWER SCRIPT ARGS..."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import msgspec
from msgspec import Struct

from issuary._engine.blocks.block import Origin, Part, QueueKey
from issuary._engine.output.outbox import Target
from issuary._engine.run import Run
from issuary._formats.records import Record, encode_line
from issuary._pipeline.instance import run_script
from shub_workflow.issuer._driver import Driver
from shub_workflow.issuer._dry_run import DryOwner
from shub_workflow.script import SpiderName


class Question(Struct):
    """The records to run dry, which are all of one input."""

    lines: bytes
    input_name: str
    spider: str | None = None


class Answer(Struct):
    """What the stage made of the records."""

    passed: list[tuple[str | None, bytes]] = []
    """Each record that it would write, after its slot."""
    rejections: list[str] = []


def _take(question: Question, driver: Driver) -> bool:
    """Take the question's records in place of a cycle. The close that follows seals the queues."""
    script, run = driver.script, driver.claimed_run()
    sets_source = question.spider and getattr(script, "set_item_source", False)
    source = script.get_canonical_spidername(SpiderName(question.spider or "")) if sets_source else None
    run.begin(None, question.input_name)
    run.take_lines(question.lines, Origin(question.input_name, source))
    run.intake.begin_input(None)
    assert driver.rounds
    driver.rounds.ends.accepts = True  # So few records would fail any check.
    driver.rounds.ends.end(None)
    return False


def main(answer_path: str, script: str, *argv: str) -> None:
    question, answer, note = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Question), Answer(), Run.note

    def collect(slot: str | None, records: Iterator[Record], path: str) -> None:
        answer.passed += [(slot, encode_line(record)) for record in records]
        Path(path).touch()

    def target_of(owner: DryOwner, key: QueueKey, records: int) -> Target:
        return Target(f"{owner.stage.layout.output}/batch", partial(collect, key[0]))

    def note_rejections(run: Run, part: Part, first_line: int) -> None:
        answer.rejections += [rejection.reason.encode(errors="replace").decode() for rejection in part.rejections]
        note(run, part, first_line)

    try:
        with (
            patch.object(Driver, "cycle", lambda driver: _take(question, driver)),
            patch.object(DryOwner, "target_of", target_of),
            patch.object(Run, "note", note_rejections),
        ):
            run_script(script, [*argv, "--restart", f"--dry-run={sys.maxsize}"])
    finally:
        Path(answer_path).write_bytes(msgspec.msgpack.encode(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
