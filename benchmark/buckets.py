"""Products through the tests' S3 server on loopback, with and without a delay on each request."""

import gzip
import os
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import measure

from issuary._storage import Stores

SERVER = Path(__file__).resolve().parent.parent / "tests" / "bucket_server.py"
FOLDERS = ["--input-folder", "s3://bench/in", "--output-folder", "s3://bench/out"]


@contextmanager
def bucket_holding(folder: Path, key: str, delay: float = 0):
    """Point this process and its children at a fresh server that has the folder's files."""
    with subprocess.Popen([sys.executable, SERVER, str(delay), "bench"], stdout=subprocess.PIPE, text=True) as server:
        try:
            os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_REGION="us-east-1")
            os.environ["AWS_ENDPOINT_URL_S3"] = server.stdout.readline().strip()
            store = Stores()
            for path in filter(Path.is_file, folder.rglob("*")):
                store.adopt(str(path), f"s3://bench/{key}/{path.relative_to(folder)}")
            yield store
        finally:
            server.kill()


def compare(work: Path, corpus: Path, facts: dict, stage: list, rounds: int) -> None:
    def timed(delay: float) -> float:
        with bucket_holding(corpus, "in", delay) as store:
            seconds = measure.seconds([*stage, *FOLDERS], work)
            batches = store.each(store.read, [entry.path for entry in store.list_folder("s3://bench/out").files])
        if sum(gzip.decompress(batch).count(b"\n") for batch in batches) != facts["unique"]:
            raise SystemExit("The stage wrote the wrong number of records to the bucket")
        return seconds

    near, far = zip(*[(timed(0), timed(0.03)) for _ in range(rounds)], strict=True)
    print("\n| Products in a bucket | Seconds | Compared |\n|---|--:|---|")
    print(f"| No delay | {statistics.median(near):.2f} | |")
    print(f"| 30 ms on each request | {statistics.median(far):.2f} | {measure.ratio(near, far):.0%} of the speed |")
