"""How a head of an earlier format becomes one of the present format.

A step only rewrites the head's fields, in memory. The result is stored by the next swap of the head, like any other
commit, so a kill leaves either the old state or the new one. Those who only read a state never store it.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from issuary._storage.paths import follow, relative

Fields = dict[str, Any]


def _from_format_1(head: Fields, folder: str) -> None:
    output = follow(folder, head["output"])
    for delivery in head["outbox"]:
        delivery["may_have_arrived"] = True
        if delivery["kind"] in ("batch", "manifest"):
            delivery["destination"] = relative(follow(folder, delivery["destination"]), output)
    for index in ("ids", "loaded_ids", "forgotten_ids", "files", "batch_ids"):
        for segment in head[index]:
            segment["has_checksums"] = False
    for batch in head["open_batches"]:
        batch["has_aliases"] = None
    head["carry"] = [{"name": name, "digest": ""} for name in head["carry"]]
    head["refused"] = {name: {"version": version, "reason": "unusable"} for name, version in head["refused"].items()}
    head["keeps_ids"] = head["days"] is not None or os.path.basename(folder).partition(".")[0] == "dedupe"
    head["reported_rejects"] = head["balance"]["rejected"]


def _from_format_2(head: Fields, folder: str) -> None:
    if undo := head.get("undo"):
        _from_format_2(undo, folder)
    rounds = head.setdefault("rounds", {})
    count = rounds.get("count", 0)
    if os.path.basename(folder).partition(".")[0] == "changes" and not head["input"]:
        for name, number in (("last_files", count), ("files", count + 1)):
            paths = head["committed_state"].get(f"files of round {number}", {})
            rounds[name] = {path: {"modified": _modified(head["receipts"].get(path))} for path in paths}
        head["committed_state"] = {}
    for tally in rounds.get("open", {}).values():
        tally["signs"] = {"losses": {reason: reason for reason in tally.pop("incomplete", [])}}
    losses = {name or reason: reason for name, reason in rounds.pop("doubts", {}).items()}
    rounds["signs"] = {"losses": losses, "inputs": int(rounds.pop("has_fresh_input", False))}
    rounds["lacked"] = {name: {"round": count, "reason": f"{name} is unusable"} for name in rounds.get("lacked", [])}
    # Format 2 does not say why a round is open. Going on with it is what its release would have done.
    rounds["is_partial"], rounds["read_before"] = bool(rounds.get("open")), head["balance"]["read"]
    for report in rounds.pop("empty_crawls", []):
        rounds["count"] = count + 1
        empty = report | {"round": count + 1, "failures": ["it has no records"], "verdict": "incomplete"}
        rounds["troubled"] = [*rounds.get("troubled", []), empty]
    for held in rounds.get("held", []):
        migrate_report(held["report"])
    for name in ("troubled", "untold", "unalerted", "unlisted"):
        for report in rounds.get(name, []):
            migrate_report(report)
    if head.get("known"):
        settings = rounds.get("settings") or head["options"]
        head["known"] |= {"chosen": _names(settings.get("output_fields")), "dropped": settings.get("drop_fields") or []}


def _modified(receipt: Fields | None) -> float:
    """The time in a receipt's version, or 0. A local file's version is its size, time in nanoseconds and inode."""
    parts = receipt["version"].split("-") if receipt else []
    return int(parts[1]) / 1e9 if len(parts) == 3 and parts[1].isdecimal() else 0


def _names(chosen: Any) -> list[str]:
    """The names of the chosen fields. A script maps names to titles, and a command lists names or such pairs."""
    return [name if isinstance(name, str) else name[0] for name in chosen or ()]


def migrate_report(report: Fields) -> Fields:
    """Give a report of format 2 its verdict and its evidence. The file of earlier reports has no format of its own."""
    if "evidence" in report:
        return report
    changes, is_trusted = report.get("changes") or {}, report.get("is_accepted")
    if any("is filled in" in failure or "were rejected" in failure for failure in report["failures"]):
        report["verdict"] = "garbled"
    elif report["failures"] or report["incomplete"] or not report["records"]:
        report["verdict"] = "incomplete"
    elif changes.get("withheld") and not is_trusted:
        report |= {"verdict": "shrunk", "failures": ["over a fifth of its ids are missing"]}
    ids = sum(changes.get(name, 0) for name in ("new", "changed", "unchanged")) or report["records"]
    figures = {name: report[name] for name in ("records", "rejected", "filled")}
    figures |= {"ids": ids, "losses": report["incomplete"]}
    if changes:
        absent = changes["gone"] + changes["withheld"]
        figures |= {"absent": absent, "expected": absent + changes["changed"] + changes["unchanged"]}
    report["evidence"] = {"figures": figures}
    return report


_STEPS: list[Callable[[Fields, str], None]] = [_from_format_1, _from_format_2]

FORMAT = len(_STEPS) + 1


def migrated(head: Fields, folder: str) -> Fields:
    """Bring the head that is stored in `folder` up to the present format."""
    for step in _STEPS[head["format"] - 1 :]:
        step(head, folder)
    return head | {"format": FORMAT}


def migrated_beat(fields: dict[str, Any]) -> dict[str, Any]:
    """Bring a `status.json` up to date. Up to release 0.2 it had one text, `reads`, for either a folder or jobs."""
    if "reads" not in fields:
        return fields
    if jobs := re.fullmatch(r"jobs of (.*?) that lack (.*)", fields["reads"]):
        return fields | {"jobs": {"target": jobs[1], "consumed_tag": jobs[2]}}
    return fields | {"folder": fields["reads"]}
