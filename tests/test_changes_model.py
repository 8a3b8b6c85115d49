"""Many days of a changing site through each front end, with kills, against a plain model of each delivered record."""

import random
from contextlib import suppress
from pathlib import Path

import pytest
from support import FRONT_ENDS, TINY_LIMITS, Killed, batches, head, names, put, variant

from issuary import _limits
from issuary._cli.main import main
from issuary.errors import NoUsableInputError
from shub_workflow.issuer import hash_mod

FIELDS = ["price", "stock", "name"]


class Model:
    """One source."""

    def __init__(self, gone_after):
        self.gone_after, self.told, self.current, self.absences = gone_after, {}, {}, {}

    def play(self, records, rejected, is_complete, compared, keep):
        winners, changes = {}, []
        for record in records:
            best = winners.setdefault(record["url"], record)
            if keep == "last" or (keep == "max" and record["seen"] > best["seen"]):
                winners[record["url"]] = record
        for url, record in winners.items():
            if url not in self.told:
                changes.append(record | {"_change": "new"})
            elif previous := {f: self.told[url].get(f) for f in compared if self.told[url].get(f) != record.get(f)}:
                changes.append(record | {"_change": "changed", "_previous": previous})
            else:
                continue
            self.told[url] = record
        self.current |= winners
        missing = self.told.keys() - winners.keys() - {record["url"] for record in rejected}
        self.absences = {url: self.absences.get(url, 0) + is_complete for url in missing}
        for url in [url for url, count in self.absences.items() if count >= self.gone_after]:
            del self.told[url], self.absences[url]
            changes.append(self.current.pop(url) | {"_change": "gone"})
        return changes


def next_day(rng, source, site, day):
    for url in rng.sample(sorted(site), min(len(site), rng.randint(0, 2))):
        del site[url]
    for url in rng.sample(sorted(site), min(len(site), rng.randint(0, 6))):
        site[url] = site[url] | {rng.choice(FIELDS): rng.choice([1, 2, 5, None, "x"])}
    for number in [rng.randrange(70) for _ in range(4 if day else 50)]:
        site.setdefault(f"{source}{number}", {"url": f"{source}{number}", "source": source, "title": "t", "price": 1})


def crawl(rng, site):
    records = [record | {"seen": rng.randrange(9)} for record in site.values()]
    records += [record | {"price": 77, "seen": rng.randrange(9)} for record in rng.sample(records, 3)]
    rng.shuffle(records)
    return records[2:], [record | {"title": None} for record in records[: rng.choice([0, 2])]]


def respelt(rng, record):
    items = [(name, float(value) if value == 5 and rng.random() < 0.5 else value) for name, value in record.items()]
    return dict(items if rng.random() < 0.8 else reversed(items))


def run_with_kills(rng, kind):
    for steps_left in [*(rng.randrange(25) for _ in range(rng.choice([0, 0, 1, 3]))), None, None]:
        issuer, reached = kind([]), []

        def kill(step, issuer=issuer, reached=reached, steps_left=steps_left):
            reached.append(step)
            if len(reached) - 1 == steps_left:
                issuer._loop_has_started = False
                raise Killed

        issuer._stage_driver.on_step = kill
        with suppress(Killed, NoUsableInputError):  # A kill may leave nothing but the damaged input.
            return issuer.run()
    return None


def collected(slots):
    """What has been delivered since the last call."""
    records = []
    for name, batch in batches().items():
        assert slots == 1 or {str(hash_mod(record["url"], slots)) for record in batch} == {name.partition("_")[0]}
        records += batch
        Path("out", name).unlink()
    return as_set(records)


def as_set(records):
    """Without the fields that are stamped or ignored, and so need not be current in a known record."""
    left_out = "id", "input_source", "seen"
    plain = (
        {name: value for name, value in one.items() if name not in left_out and value is not None} for one in records
    )
    return sorted(plain, key=lambda record: (record["url"], record.get("_change", "")))


@pytest.mark.parametrize("seed", range(16))
def test_each_day_delivers_what_the_model_does(seed, monkeypatch):
    rng = random.Random(seed)
    for name, value in TINY_LIMITS.items() if seed % 3 else ():
        monkeypatch.setattr(_limits.limits, name, value * 4 if name.endswith("bytes") else value)
    keep, slots = rng.choice(["first", "first", "last", "max"]), rng.choice([1, 3])
    gone_after, sites = rng.choice([1, 1, 2]), {"a": {}, "b": {}}
    models = {source: Model(gone_after) for source in sites}
    settings = {"track_changes": True, "gone_after": gone_after, "max_filling_drop": 101}
    settings |= {"keep_max": "seen"} if keep == "max" else {"keep": keep}
    settings |= {"required_fields": ("title",), "parallel_outputs": slots, "default_filesize": 15}

    for day in range(8):
        compared, is_complete, expected, lines = rng.choice([FIELDS, FIELDS, FIELDS[:1]]), rng.random() < 0.85, [], []
        for source, model in models.items():
            next_day(rng, source, sites[source], day)
            records, rejected = crawl(rng, sites[source])
            lines += [respelt(rng, record) for record in records[:5] + rejected + records[5:]]
            expected += model.play(records, rejected, is_complete, compared, keep)
        for start in range(0, len(lines), 30):
            put(f"in/{day}-{start:03}.jl", lines[start : start + 30])
        if not is_complete:
            Path("in/broken.jl.gz").write_bytes(b"\x1f\x8b cut short")
        choice = {"ignore_fields": ("seen",)} if compared == FIELDS else {"compare_fields": compared}
        front_end = FRONT_ENDS[seed % 4]
        kind = variant(front_end, commit_interval_secs=rng.choice([0, 2]), **settings, **choice)
        run_with_kills(rng, kind)
        Path("in/broken.jl.gz").unlink(missing_ok=True)
        assert collected(slots) == as_set(expected), day

    assert main(["snapshot", "out", "--to", "all"]) == 0
    snapshot = [record for batch in batches("all").values() for record in batch]
    assert as_set(snapshot) == as_set(record for model in models.values() for record in model.current.values())
    assert names("in") == []
    counts = head()["balance"]
    assert 2 * (counts["read"] + counts["created"]) == sum(counts.values())
