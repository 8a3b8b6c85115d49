"""Carrying out a redo. The steps stand in their order.

Storing the plan is the commit. While it is there, no stage that it names will start, and each step can be done again.
Deleting it lets the stages go, which then read the originals like any other input, exactly once.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from issuary import _clock
from issuary._cloud.client import build_client
from issuary._cloud.retries import retrying
from issuary._engine.rejects.stored import rejected_in, whole_copy_of
from issuary._exit_statuses import FINISHED_WITH_FAULTS
from issuary._pipeline.launcher import Log, Process
from issuary._provenance.going_ids import unpacked
from issuary._provenance.place import Place
from issuary._provenance.redo_plan import RedoPlan, Request, StagePlan
from issuary._rounds.recall import commit_from_outside, drop_ids
from issuary._sinks.manifest import withdrawal_of
from issuary._stages.stand_in import is_running
from issuary._state import claim
from issuary._state.head import Listed, dump, read_if_there
from issuary._state.layout import Layout
from issuary._state.lineage import Step
from issuary._state.receipts import content_digest
from issuary._state.states import State, read_state
from issuary._storage.paths import follow, shown
from issuary.errors import IssuaryError, MissingFileError, NameTakenError, StageBusyError, StateError

PLAN, UNREAD, WITHDRAWN = "redo.json", "redo.unread", "withdrawn"


class Redo(NamedTuple):
    """A plan, and the state in which it is stored."""

    plan: RedoPlan
    home: Layout
    planned_on: dict[str, State] | None = None
    """The states as a new plan found them, by their folders."""


class _Claimed(NamedTuple):
    """One stage's part, with the right to change its state."""

    plan: StagePlan
    layout: Layout
    head_file: claim.HeadFile
    scratch: str

    def folder(self, copy_name: str) -> str:
        return self.layout.path(copy_name) if copy_name else self.layout.output


def new_redo(place: Place, plan: RedoPlan) -> Redo:
    return Redo(plan, place.members[0].state.layout, {state.layout.folder: state for state in place.states})


def redo_cut_short(place: Place) -> Redo | None:
    for layout, head in place.states:
        if head.lineage.redo and (content := read_if_there(place.store, path := layout.path(head.lineage.redo))):
            try:
                plan = msgspec.convert(json.loads(content), RedoPlan)
            except ValueError as error:
                raise StateError(f"{path} is damaged ({error}). Restore it from a copy.") from None
            return Redo(plan, Layout(place.store, os.path.dirname(path), layout.output))
    return None


def awaits_reading(place: Place, request: Request) -> bool:
    """Whether this very redo was cut short after it had let the stages go."""
    return read_if_there(place.store, place.members[0].state.layout.path(UNREAD)) == dump(request)


def carry_out(redo: Redo, is_read_here: bool) -> None:
    """Withdraw the files, and offer the originals again. With `is_read_here`, `read_again` is to follow."""
    plan, home, store = redo.plan, redo.home, redo.home.store
    with ExitStack() as held:
        stages = [_claim(redo, stage, held) for stage in plan.stages]
        if redo.planned_on:
            for stage in stages:
                head = stage.head_file.head
                lineage = replace(head.lineage, redo=stage.layout.name(home.path(PLAN)))
                stage.head_file.swap(replace(head, lineage=lineage))
            if not store.swap(home.path(PLAN), dump(plan), None):
                raise StageBusyError(f"Another redo has stored its plan in {home.folder}. Finish that one first.")
            store.sync()
        for stage in stages:
            _forget(stage)
        _announce_withdrawals(stages, plan.manifest)
        for stage in stages:
            _take_away_files(stage, os.path.splitext(plan.manifest)[0].rpartition("_")[2])
            _drop_rejects(stage)
            _offer_originals(stage)
        if is_read_here:
            store.delete(home.path(UNREAD))
            store.write(home.path(UNREAD), [dump(plan.request)])
        store.sync()
        store.delete(home.path(PLAN))
        store.sync()


def _claim(redo: Redo, plan: StagePlan, held: ExitStack) -> _Claimed:
    folder = redo.home.path(plan.state)
    if not (state := read_state(redo.home.store, folder)):
        raise StateError(f"The state of {plan.name} is no longer in {folder}. Put it back to finish the redo.")
    if is_running(state.layout):
        raise StageBusyError(f"{plan.name} is running. Stop it first.")
    head_file, scratch = held.enter_context(claim.claimed(state.layout, for_redo=True))
    if redo.planned_on:
        then, now = redo.planned_on[folder].head, head_file.head
        if replace(now, sequence=then.sequence, tokens=then.tokens) != then:
            raise StageBusyError(f"{plan.name} has run since the plan was made. Nothing was changed: ask again.")
    return _Claimed(plan, state.layout, head_file, scratch)


def _forget(stage: _Claimed) -> None:
    plan, layout, head_file, scratch = stage
    head, going = replace(head_file.head), set(plan.batches)
    if plan.ids:
        drop_ids(layout, head, head_file.names, scratch, unpacked(bytes.fromhex(plan.ids)), [])
    elif not head.keeps_ids:
        head.ids = []  # They are only left from a run that was stopped, and would have gone at its close.

    def staying(folder: str, files: list[Listed]) -> list[Listed]:
        return [file for file in files if (folder, file.name) not in going]

    if plan.inputs:
        head.batch_ids = []
    head.receipts = {name: receipt for name, receipt in head.receipts.items() if name not in plan.inputs}
    head.unlisted = staying("", head.unlisted)
    head.copies = [replace(copy, unlisted=staying(copy.name, copy.unlisted)) for copy in head.copies]
    step = Step(_clock.today(), head.lineage.readings, withdrawn=plan.batches)
    recent = [*head.lineage.recent, step] if going else head.lineage.recent
    awaited = list(dict.fromkeys([*head.lineage.awaited, *plan.readings]))
    head.lineage = replace(head.lineage, recent=recent, awaited=awaited)
    commit_from_outside(layout, head_file, head)


def _announce_withdrawals(stages: list[_Claimed], manifest: str) -> None:
    names: dict[str, list[str]] = {}
    for stage in stages:
        for file in stage.plan.withdrawals:
            if file.is_listed:
                names.setdefault(stage.folder(file.folder), []).append(file.name)
    store = stages[0].layout.store
    for folder, own in names.items():
        if not store.stat(path := os.path.join(folder, manifest)):
            store.swap(path, withdrawal_of(own), None)
    store.sync()


def _take_away_files(stage: _Claimed, stamp: str) -> None:
    """Remove the withdrawn files. Those of the output folder move into the state, in case the fix turns out worse."""
    store = stage.layout.store
    for file in stage.plan.withdrawals:
        path = follow(stage.folder(file.folder), file.name)
        if not file.folder and store.stat(path):
            with suppress(NameTakenError, MissingFileError):
                store.move(path, stage.layout.path(f"{WITHDRAWN}/{stamp}/{file.name.replace('../', '')}"))
        store.delete(path)


def _drop_rejects(stage: _Claimed) -> None:
    store = stage.layout.store
    for name, inputs in stage.plan.rejects.items():
        for path in (stage.layout.path(name), whole_copy_of(stage.head_file.head, name)):
            if kept := b"".join(entry.as_line() for entry in rejected_in(store, path) if entry.input not in inputs):
                store.swap(path, kept, store.read(path))
            else:
                store.delete(path)


def _offer_originals(stage: _Claimed) -> None:
    plan, layout, store = stage.plan, stage.layout, stage.layout.store
    for source, back in (map(layout.path, move) for move in plan.moves):
        try:
            if store.stat(source):
                store.move(source, back)
        except NameTakenError:
            if content_digest(store, source) != content_digest(store, back):
                raise StateError(f"{shown(back)} is in the way of an original. Rename it, and redo again.") from None
            store.delete(source)  # A move between two volumes was cut short.
    if plan.consumed_tag and plan.inputs:
        client = build_client()
        for key in plan.inputs:
            retrying(partial(client.get_job(key).update_tags, remove=[plan.consumed_tag]))


def abandon(place: Place) -> int:
    """Stop waiting for the originals of earlier redos, whose records then stay withdrawn. Return their number."""
    count = 0
    for member in place.members:
        if member.state.head.lineage.awaited:
            with claim.claimed(member.state.layout) as (head_file, _):
                head = head_file.head
                count += len({original.name for original in head.lineage.awaited})
                head_file.swap(replace(head, lineage=replace(head.lineage, awaited=[])))
    place.store.delete(place.members[0].state.layout.path(UNREAD))
    return count


def read_again(place: Place, log_of: Callable[[str], Log]) -> bool:
    """Run the issuers in turn until each is idle, and no script that would start a crawl. Say if all were clean."""
    is_clean = True
    for instance in place.issuers:
        if instance.kind == "own inputs":
            continue
        # A part of an earlier crawl is no round, and must not be checked as one.
        argv = [*instance.argv, "--until-idle", "--partial"]
        process = Process(place.root, instance.script, argv, log_of(instance.name))
        while (status := process.poll()) is None:
            time.sleep(0.02)
        if status not in (0, FINISHED_WITH_FAULTS):
            raise IssuaryError(f"{instance.name} failed. Nothing is lost: correct it, and run this redo again.")
        is_clean = is_clean and not status
    place.store.delete(place.members[0].state.layout.path(UNREAD))
    return is_clean
