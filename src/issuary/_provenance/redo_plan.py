"""What a redo will do, worked out without changing anything."""

import os
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from issuary import _clock
from issuary._engine.files.names import manifest_name
from issuary._engine.history.index import first_day_of
from issuary._engine.rejects.stored import read_rejected
from issuary._provenance.going_ids import going_ids
from issuary._provenance.originals import Originals
from issuary._provenance.place import Member, Place
from issuary._provenance.reach import BY_HAND, InputNode, Node, Reach, refusal
from issuary._state.lineage import Reading
from issuary._storage.paths import canonical, shown


class Request(Struct):
    """Which records are to come again."""

    jobs: list[str] = []
    batches: list[str] = []
    rounds: list[int] = []
    stage: str | None = None
    """The stage whose rounds are meant, if that is not the first."""


class Withdrawal(Struct):
    """A delivered file that is taken back. `folder` is the name of a folder of `copy_to`, or empty."""

    folder: str
    name: str
    records: int
    is_listed: bool


class StagePlan(Struct):
    """What a redo changes in one instance of a stage. Doing it twice changes nothing more."""

    name: str
    state: str
    """The state's folder, relative to the state that has the plan. The other paths are relative to this folder."""
    ids: str = ""
    """The fingerprints to forget, in hex."""
    forgets: int = 0
    batches: list[tuple[str, str]] = []
    """The files of all the stage's batches that go, drained ones too."""
    withdrawals: list[Withdrawal] = []
    inputs: dict[str, str] = {}
    """The stored name of each original, and what to call it."""
    readings: list[Reading] = []
    """The originals as they were read."""
    consumed_tag: str = ""
    moves: list[tuple[str, str]] = []
    """The originals to move from the processed folder back to the input folder."""
    rejects: dict[str, list[str | None]] = {}
    """In each file of rejected records, the inputs whose records will be judged anew."""


class RedoPlan(Struct):
    """All that a redo changes. The plan is stored while it is carried out."""

    request: Request
    manifest: str
    stages: list[StagePlan]
    is_wider: bool = False
    """Whether the plan also delivers again records that the request does not name."""


def plan_redo(place: Place, request: Request) -> RedoPlan:
    """Plan a redo. Raises `ConfigurationError` unless every record is sure to be delivered again exactly once."""
    for member in place.members:
        if member.state.head.is_unfinished():
            raise refusal(f"{member.name} has unfinished work. Let it run until it is idle, and stop it.")
    originals = Originals(place.store)
    reach = Reach(place, originals)
    _choose_jobs(reach, request.jobs)
    _choose_batches(reach, request.batches)
    _choose_rounds(place, reach, request)
    # This is checked before spreading too, as the lineage of a stage that cannot take part says little.
    for member in _involved(reach):
        _check_can_take_part(place, member)
    named = {node for node in reach.nodes if node.goes}
    reach.spread()
    involved = _involved(reach)
    for member in involved:
        _check_can_take_part(place, member)
        _check_window(reach, member)
    if not any(reach.needed_originals()):
        raise refusal(
            "Those records were withdrawn by an earlier redo, and have come again in a later round. "
            "Name their new files with --batch."
        )
    keepers = [member for member in place.members if member.keeps_ids]
    ids = {
        output: going_ids(place, reach, originals, [one for one in keepers if one.state.layout.output == output])
        for output in dict.fromkeys(member.state.layout.output for member in keepers)
    }
    stages = []
    for member in place.members:
        own_ids = ids[member.state.layout.output].tobytes().hex() if member.keeps_ids else ""
        if member in involved or own_ids:
            stages.append(_plan_of(place, reach, member, own_ids))
    manifest = manifest_name(datetime.fromtimestamp(_clock.now(), UTC))
    return RedoPlan(request, manifest, stages, _is_wider(reach, request, named))


def _is_wider(reach: Reach, request: Request, named: set[Node]) -> bool:
    """Whether the redo reaches past the request: in files if that names files, and otherwise in originals."""
    more_files = any(batch.goes and batch.delivered and batch not in named for batch in reach.batches)
    more_originals = any(one not in named for one in reach.needed_originals())
    return (more_files or not request.batches) and (more_originals or not (request.jobs or request.rounds))


def _involved(reach: Reach) -> list[Member]:
    touched = (node for node in reach.nodes if node.goes or node.is_needed or node.comes_again)
    return list(dict.fromkeys(node.member for node in touched))


def _choose_jobs(reach: Reach, keys: list[str]) -> None:
    jobs = [one for member, inputs in reach.inputs.items() if member.consumed_tag for one in inputs]
    for key in keys:
        if not (readings := [one for one in jobs if one.reading.name == key]):
            latest = f" The latest is {jobs[-1].reading.name}." if jobs else ""
            raise refusal(f"No stage there has noted reading a job {key}.{latest}")
        # A cloud that was reset uses its keys again.
        latest_of = {one.member: one.reading for one in readings}
        for one in readings:
            one.goes = one.reading == latest_of[one.member]


def _choose_batches(reach: Reach, paths: list[str]) -> None:
    for path in paths:
        if not (batches := reach.batches_at.get(canonical(path))):
            raise refusal(f"No stage there has noted writing {path}. Name a batch file by its path.")
        if all(batch.is_withdrawn for batch in batches):
            raise refusal(f"{path} was withdrawn by an earlier redo. The stage's next run makes it again.")
        for batch in batches:
            batch.goes = not batch.is_withdrawn


def _choose_rounds(place: Place, reach: Reach, request: Request) -> None:
    if request.stage:
        members = [member for member in place.members if request.stage in (member.name, member.instance.stage)]
    else:
        members = [member for member in place.members if not place.order.feeders(member.instance)]
    if request.rounds and (not members or (not request.stage and len({one.instance.stage for one in members}) > 1)):
        names = ", ".join(member.name for member in members or place.members)
        raise refusal(f"Each stage counts its own rounds. Name one of these with --stage: {names}.")
    for number in request.rounds:
        inputs = [one for member in members for one in reach.inputs[member]]
        if all(one.step.round != number for one in inputs):
            known = f" Those noted go from {inputs[0].step.round} to {inputs[-1].step.round}." if inputs else ""
            raise refusal(f"{members[0].name} has noted no input of a round {number}.{known}")
        for member in members:
            oldest = reach.inputs[member][:1]
            if oldest and oldest[0].step.round == number and reach.first_number(member) > 1:
                raise refusal(f"{member.name} has noted only the end of round {number}. {BY_HAND}")
        for member in members:
            # After an earlier redo, the round's records are those of a later reading.
            contents = set[Reading]()
            for one in reach.inputs[member]:
                content = one.reading if member.consumed_tag else replace(one.reading, name="")
                if one.step.round == number:
                    contents.add(content)
                one.goes = one.goes or one.step.round == number or (bool(content.version) and content in contents)


def _check_can_take_part(place: Place, member: Member) -> None:
    head = member.state.head
    if head.lineage.tracks_changes:
        raise refusal(
            f"{member.name} tracks changes. Its later files build on the earlier ones, so none can be withdrawn. Give "
            "it the latest crawl again instead (--replay): values that the fix alters are then delivered as changes. "
            "To deliver every record again, as after a fix of the format or of column names, run "
            f"`issuary snapshot {shown(member.state.layout.output)} --to NEW_FOLDER`."
        )
    if head.lineage.gathers:
        raise refusal(
            f"{member.name} gathers whole rounds (--hold, --keep, --keep-max or --file-per-round), so its files "
            f"cannot be traced to inputs. {BY_HAND}"
        )
    if head.lineage.has_own_filter or bytes(head.committed_state) != b"{}":
        what = "its own `seen`" if head.lineage.has_own_filter else "a committed_state"
        raise refusal(f"{member.name} has {what}, which a redo cannot turn back. {BY_HAND}")
    if member.use.lists_by_itself:
        raise refusal(f"{member.name} finds its own inputs, so a redo cannot offer them again. {BY_HAND}")
    if member.use.processed in place.order.readers:
        raise refusal(
            f"Another stage reads the processed folder of {member.name}, and would get files twice. {BY_HAND}"
        )


def _check_window(reach: Reach, member: Member) -> None:
    first_day = first_day_of(member.state.head.days, _clock.today())
    if member.keeps_ids and any(one.comes_again and one.step.day < first_day for one in reach.inputs[member]):
        raise refusal(
            f"Ids of those records have expired in {member.name}, so it cannot tell which were repeats. " + BY_HAND
        )


def _plan_of(place: Place, reach: Reach, member: Member, ids: str) -> StagePlan:
    layout = member.state.layout
    plan = StagePlan(member.name, place.members[0].state.layout.name(layout.folder), ids)
    for batch in (batch for batch in reach.batches if batch.goes and batch.member is member):
        if member.keeps_ids:
            plan.forgets += batch.published.records
        plan.batches += batch.published.files
        for file, path in zip(batch.published.files, batch.paths, strict=True):
            if path in batch.delivered:
                _check_can_be_withdrawn(place, path, batch.step.is_listed)
                plan.withdrawals.append(Withdrawal(*file, batch.published.records, batch.step.is_listed))
    moves = {}
    for one in (one for one in reach.inputs[member] if one.location):
        plan.inputs[one.reading.name] = one.label
        path = member.input_path(one.reading.name)
        plan.readings.append(one.reading)
        if one.location != path:
            moves[one.location] = back = os.path.join(os.path.dirname(path), os.path.basename(one.location))
            if place.store.stat(back):
                raise refusal(f"{shown(back)} is in the way of the original. Let {member.name} read it first.")
    plan.moves = [(layout.name(source), layout.name(back)) for source, back in moves.items()]
    plan.consumed_tag = member.consumed_tag
    plan.rejects = _outdated_rejects(member, reach.inputs[member])
    return plan


def _check_can_be_withdrawn(place: Place, path: str, is_listed: bool) -> None:
    if not (place.has_scripts and is_listed) and not place.store.stat(path):
        raise refusal(
            f"{shown(path)} has been taken away, so it cannot be withdrawn. Put it back, or if a later stage has read "
            "it, name the pipeline file."
        )


def _outdated_rejects(member: Member, inputs: list[InputNode]) -> dict[str, list[str | None]]:
    """The rejected records of the inputs that come again. If they stayed, a retry could deliver them twice."""

    def short(name: str | None) -> str:
        return (name or "") if member.consumed_tag else os.path.basename(name or "")

    by_file: dict[str, list[InputNode]] = {}
    for one in inputs:
        by_file.setdefault(one.step.rejected, []).append(one)
    outdated = {}
    for file, own in by_file.items():
        # What a retry rejected again may be of any input.
        suspects = own if all(one.reading.name for one in own) else inputs
        staying = {short(one.reading.name) for one in suspects if not one.is_needed}
        if file and (coming := {short(one.reading.name) for one in suspects if one.is_needed} - staying):
            named = dict.fromkeys(entry.input for entry in read_rejected(*member.state, member.state.layout.path(file)))
            outdated[file] = [name for name in named if short(name) in coming]
    return {file: names for file, names in outdated.items() if names}
