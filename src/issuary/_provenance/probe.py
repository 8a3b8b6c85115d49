"""A program that runs a few records dry through a script, on an empty history: probe.py ANSWER SCRIPT ARGS..."""

import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from issuary._engine.blocks.block import Origin
from issuary._engine.rejects.judging import Rejection
from issuary._formats.records import encode_line
from issuary._pipeline.instance import run_script
from issuary._sinks.dry_run import Preview
from shub_workflow.issuer._driver import Driver
from shub_workflow.script import SpiderName
from shub_workflow.script._inspection import Inspector, inspecting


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


class _Prober(Inspector):
    """Takes the question's records in place of a cycle. The close that follows seals the queues."""

    def __init__(self, question: Question, answer: Answer) -> None:
        self._question, self._answer = question, answer

    def replaces_cycle(self, driver: Driver) -> bool:
        question, script, run = self._question, driver.script, driver.claimed_run()
        sets_source = question.spider and getattr(script, "set_item_source", False)
        source = script.get_canonical_spidername(SpiderName(question.spider or "")) if sets_source else None
        run.stage.rejects.listeners.append(self._note_rejection)
        run.reader.begin(None, question.input_name)
        run.reader.take_lines(question.lines, Origin(question.input_name, source))
        run.keep_work()
        driver.policy.keeper.ends.accepts = True  # So few records would fail any check.
        driver.policy.keeper.ends.end(None)
        return True

    def _note_rejection(self, rejection: Rejection) -> None:
        self._answer.rejections.append(rejection.reason.encode(errors="replace").decode())

    def shows_preview(self, preview: Preview) -> bool:
        self._answer.passed += [(preview.slot, encode_line(record)) for record in preview.records]
        return True


def main(answer_path: str, script: str, *argv: str) -> None:
    question, answer = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Question), Answer()
    try:
        with inspecting(_Prober(question, answer)):
            run_script(script, [*argv, "--restart", f"--dry-run={sys.maxsize}"])
    finally:
        Path(answer_path).write_bytes(msgspec.msgpack.encode(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
