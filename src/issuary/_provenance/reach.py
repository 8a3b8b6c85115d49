"""How far a redo reaches: which batches must go, and which originals must be read again.

A file is withdrawn whole, so all that went into it must come again. And whatever comes again must either meet a stage
that remembers its id, or have its first delivery withdrawn too. These rules are applied until nothing more follows.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from issuary._pipeline.plan import Instance
from issuary._provenance.originals import Originals
from issuary._provenance.place import Member, Place
from issuary._state.lineage import Published, Reading, Step
from issuary._storage.paths import shown
from issuary.errors import ConfigurationError

BY_HAND = (
    "Instead, run `issuary forget PLACE --batch FILE` for each bad file, and give the first stage the originals again "
    "(a command needs --replay). That withdraws no file, so tell your customer which files to discard."
)
"""The way to deliver records again where a redo cannot."""


def refusal(reason: str) -> ConfigurationError:
    return ConfigurationError(f"{reason} Nothing was changed.")


@dataclass(eq=False)
class Node:
    """A reading or a batch, and what the redo means for its records."""

    member: Member
    step: Step
    goes: bool = False
    """Whether everything that was made of the records is withdrawn."""
    is_needed: bool = False
    """Whether all the records must get here again."""
    comes_again: bool = False
    """Whether some of the records will get here again, needed or not."""


@dataclass(eq=False)
class InputNode(Node):
    """One reading of an input. It is an original unless a stage of the place made it, as one of `makers`."""

    reading: Reading = field(default=Reading(""))
    makers: list["BatchNode"] = field(default_factory=list)
    location: str = ""
    """Where an original that is needed is today."""

    @property
    def label(self) -> str:
        name = self.reading.name
        return f"job {name}" if self.member.consumed_tag else shown(self.member.input_path(name))


@dataclass(eq=False)
class BatchNode(Node):
    """A batch that a stage published."""

    published: Published = field(default_factory=lambda: Published(0, []))
    is_withdrawn: bool = False
    """Whether an earlier redo withdrew it."""
    paths: list[str] = field(default_factory=list)
    delivered: list[str] = field(default_factory=list)
    """The batch's paths that no stage of the place drains."""


class Reach:
    """The lineages of a place's stages, joined. Set `goes` on some nodes, and call `spread`."""

    def __init__(self, place: Place, originals: Originals) -> None:
        self._place, self._originals = place, originals
        self.inputs: dict[Member, list[InputNode]] = {}
        self.batches_at: dict[str, list[BatchNode]] = defaultdict(list)
        self._readers_of: dict[str, list[InputNode]] = defaultdict(list)
        self._published: dict[Member, list[tuple[Step, list[BatchNode]]]] = defaultdict(list)
        for member in place.members:
            self._load(member)
        for path, readers in self._readers_of.items():
            for reader in readers:
                reader.makers = self.batches_at.get(path, [])
        everything = (batch for steps in self._published.values() for _, batches in steps for batch in batches)
        self.batches = [batch for batch in everything if not batch.is_withdrawn]
        self.nodes: list[Node] = [*self.batches, *(one for inputs in self.inputs.values() for one in inputs)]

    def _load(self, member: Member) -> None:
        inputs: list[InputNode] = []
        self.inputs[member] = inputs
        for step in member.steps:
            for reading in step.read:
                inputs.append(InputNode(member, step, reading=reading))
                self._readers_of[member.input_path(reading.name)].append(inputs[-1])
            batches = [BatchNode(member, step, published=published) for published in step.batches]
            if batches:
                self._published[member].append((step, batches))
            for batch in batches:
                batch.paths = list(map(member.output_path, batch.published.files))
                batch.delivered = [path for path in batch.paths if not self._place.is_drained(path)]
                for path in batch.paths:
                    self.batches_at[path].append(batch)
            for path in map(member.output_path, step.withdrawn):
                for batch in self.batches_at.get(path, ()):
                    batch.is_withdrawn = batch.is_withdrawn or batch.member is member

    def first_number(self, member: Member) -> int:
        """The number of the stage's oldest reading that is still noted. It is 0 if all are."""
        return member.state.head.lineage.readings - len(self.inputs[member])

    def feeders_of(self, member: Member, step: Step) -> list[InputNode]:
        first = self.first_number(member)
        return self.inputs[member][max(0, step.since - first) : max(0, step.first - first)]

    def needed_originals(self) -> Iterator[InputNode]:
        return (one for inputs in self.inputs.values() for one in inputs if one.location)

    def spread(self) -> None:
        """Apply the rules until no node gains a flag."""
        before = -1
        while (flags := self._count_flags()) > before:
            before = flags
            for member in self._place.members:
                self._spread_forward(member)
            for member in reversed(self._place.members):
                self._spread_back(member)

    def _count_flags(self) -> int:
        return sum([node.goes, node.is_needed, node.comes_again].count(True) for node in self.nodes)

    # From inputs to the batches that were made of them

    def _spread_forward(self, member: Member) -> None:
        inputs, first, head = self.inputs[member], self.first_number(member), member.state.head
        for retry, earlier in self._retries(member):
            retry.goes = retry.goes or any(one.goes for one in earlier)
            retry.comes_again = retry.comes_again or any(one.comes_again for one in earlier)
        going, coming = bytes(one.goes for one in inputs), bytes(one.comes_again for one in inputs)
        # Read alone, an input also gives the records that were dropped as repeats of others in its run.
        has_ties = head.lineage.dedupes and head.balance.duplicates and not member.keeps_ids
        period_ends = {one.step.period: end for end, one in enumerate(inputs, 1)} if has_ties else {}
        is_cut_off = has_ties and any(one.comes_again and one.step.period < first for one in inputs)
        if is_cut_off and not self._is_guarded(member.instance, []):
            raise self._too_old(member)
        for step, batches in self._published[member]:
            start, end = max(0, step.since - first), max(0, step.first - first)
            goes = going.find(1, start, end) >= 0
            comes = not member.keeps_ids and coming.find(1, start, max(end, period_ends.get(step.period, 0))) >= 0
            for batch in (batch for batch in batches if not batch.is_withdrawn):
                batch.goes = batch.goes or goes or (comes and bool(batch.delivered))
                batch.comes_again = batch.comes_again or comes or batch.goes
                if batch.comes_again:
                    self._spread_to_readers(batch)

    def _spread_to_readers(self, batch: BatchNode) -> None:
        for path in batch.paths:
            if path not in batch.delivered and not self._readers_of.get(path):
                raise refusal(
                    f"No stage has noted reading {shown(path)}. If it is still waiting, let the pipeline run until "
                    "it is idle first."
                )
            for reader in self._readers_of.get(path, ()):
                reader.goes = reader.goes or batch.goes
                reader.comes_again = True
            # A name without a time in it can come again, and a manifest withdraws by name.
            for namesake in self.batches_at[path] if batch.goes else ():
                namesake.goes = not namesake.is_withdrawn

    def _is_guarded(self, instance: Instance, passed: list[Instance]) -> bool:
        """Whether all that the instance writes meets a stage that keeps ids."""
        if any(member.instance is instance and member.keeps_ids for member in self._place.members):
            return True
        if instance in passed or any(folder not in self._place.order.readers for folder in instance.outputs):
            return False
        return all(self._is_guarded(reader, [*passed, instance]) for reader in self._place.fed_by(instance))

    # From batches to the inputs that they were made of

    def _spread_back(self, member: Member) -> None:
        for step, batches in self._published[member]:
            for batch in batches:
                batch.is_needed = batch.is_needed or batch.goes
                # A stage that keeps ids lets records through again only if it forgets them.
                batch.goes = batch.goes or (batch.is_needed and member.keeps_ids)
            if needed := next((batch for batch in batches if batch.is_needed), None):
                if step.since < self.first_number(member):
                    raise self._too_old(member)
                if not (feeders := self.feeders_of(member, step)):
                    raise refusal(f"{shown(needed.paths[0])} came from no input, so it cannot be made again.")
                for feeder in feeders:
                    feeder.is_needed = True
        for retry, earlier in self._retries(member):
            if retry.is_needed and self.first_number(member):
                raise self._too_old(member)
            for one in earlier if retry.is_needed else ():
                one.is_needed = True
        for one in self.inputs[member]:
            one.is_needed = one.is_needed or one.goes
            for maker in one.makers if one.is_needed else ():
                maker.is_needed = not maker.is_withdrawn
        self._locate(member)

    def _locate(self, member: Member) -> None:
        originals = [one for one in self.inputs[member] if one.reading.name and not one.makers]
        places: dict[Reading, str | None] = {}
        if not (new := [one for one in originals if one.is_needed and not one.location]):
            return
        for one in new:
            if one.reading not in places:
                places[one.reading] = self._originals.locate(member, one.reading)
            one.location = places[one.reading] or ""
        if gone := list(dict.fromkeys(one.label for one in new if not one.location)):
            reason = f"The original, {gone[0]}, has gone or changed since {member.name} read it."
            if len(gone) > 1:
                reason += f" So have {len(gone) - 1:,} more."
            if not member.consumed_tag:
                reason += " Put it back as it was, if you have a copy."
            if member.state.head.input and not member.use.processed:
                reason += " Set processed_folder to keep the files that a stage has read."
            raise refusal(reason)
        # The same records may have been read at another time too: replayed, renamed, or as the start of a file.
        contents = {(one.reading.version, one.reading.size) for one in new if not member.consumed_tag}
        locations: dict[str, set[str]] = defaultdict(set)
        for one in new:
            locations[one.reading.name].add(one.location)
        for one in originals:
            one.comes_again = (
                one.comes_again
                or (one.reading.version, one.reading.size) in contents
                or any(self._originals.holds(member, at, one.reading) for at in locations.get(one.reading.name, ()))
            )

    def _retries(self, member: Member) -> Iterator[tuple[InputNode, list[InputNode]]]:
        """Each retry of rejected records, with the inputs that those records may have come from."""
        with_rejects: list[InputNode] = []
        for one in self.inputs[member]:
            if not one.reading.name:
                yield one, with_rejects
            elif one.step.rejected:
                with_rejects.append(one)

    @staticmethod
    def _too_old(member: Member) -> ConfigurationError:
        return refusal(
            f"Some of those records are older than what {member.name} has noted of its inputs, so it cannot tell "
            f"where they came from. {BY_HAND}"
        )
