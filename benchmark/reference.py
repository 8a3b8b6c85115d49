"""What the job must write, worked out with the standard library alone."""

import gzip
import hashlib
import json
from collections import defaultdict
from pathlib import Path

SLOTS = 10


def records_of(path: Path):
    with gzip.open(path) as lines:
        yield from map(json.loads, lines)


def _digests(queued_records) -> dict[str, str]:
    """For each slot and source, a digest of its records in their order."""
    digests = defaultdict(hashlib.sha1)
    for queue, record in queued_records:
        digests[queue].update(json.dumps(record).encode())
    return {queue: digest.hexdigest() for queue, digest in digests.items()}


def expected(corpus: Path) -> dict[str, str]:
    def first_records():
        seen = set()
        for path in sorted(corpus.iterdir()):
            for record in records_of(path):
                if record["url"] not in seen:
                    seen.add(record["url"])
                    slot = int(hashlib.md5(record["url"].encode()).hexdigest(), 16) % SLOTS
                    stamps = {"input_source": f"in/{path.name}", "id": record["url"]}
                    yield f"{slot}_{record['source']}", record | stamps

    return _digests(first_records())


def found(output: Path) -> dict[str, str]:
    batches = sorted(output.iterdir())
    return _digests((path.name.rpartition("_")[0], record) for path in batches for record in records_of(path))


def line_count(output: Path) -> int:
    total = 0
    for path in output.rglob("*"):
        if path.is_file():
            with gzip.open(path) as lines:
                total += sum(1 for _ in lines)
    return total
