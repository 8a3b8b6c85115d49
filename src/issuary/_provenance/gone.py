"""Whether, and when, an id has gone. A stage that tracks changes forgets such an id, so other traces must tell."""

from collections.abc import Mapping

from issuary._provenance.findings import GONE, Finding
from issuary._provenance.place import Member, Place

_ON_ITS_WAY = ("waiting", "queued", "gathered", "held", "rejected")


def removal_by(
    place: Place, slots: list[Member], findings: Mapping[str, list[Finding]], last_read: str | None
) -> Finding | None:
    """What shows that the id has gone from a stage that tracks changes, if the stage's own files do not.

    `findings` has those of each instance, by its name. `last_read` says where and when the latest original was read.
    """
    own = [finding for member in slots for finding in findings[member.instance.name]]
    if any(finding.kind in ("known", "gone") for finding in own):
        return None
    # The nearer to the stage a change still is, the newer it is.
    for instance in place.from_here_on([member.instance for member in slots]):
        for finding in sorted(findings.get(instance.name, []), key=lambda one: one.kind not in _ON_ITS_WAY):
            if finding.change == GONE:
                when = f" by {finding.day} (UTC)" if finding.day else ""
                text = f"gone{when}: its removal has reached {instance.name}"
                return Finding("gone", text, day=finding.day, change=GONE)
    if slots[0].instance.script:
        has_come_here = any(finding.kind == "passes" for finding in own)
    else:
        has_come_here = not place.order.feeders(slots[0].instance)
    is_on_its_way = any(finding.kind in _ON_ITS_WAY for found in findings.values() for finding in found)
    if last_read and has_come_here and not is_on_its_way and not any(finding.change for finding in own):
        return Finding("gone", f"gone or forgotten since it was last read, {last_read}")
    return None
