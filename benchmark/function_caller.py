"""A program that holds a crawl, and has it deduped or compared: `function_caller.py JOB INPUT function|command`.

It prints the counts and the seconds, which leave out loading the records but include importing Issuary. For a path from
a plain script, they include the interpreter's start too, as the command's do. To run the command on records, it first
writes them in the fastest usual way: msgspec for dicts, and each library's own JSON lines for a frame.
"""

import gzip
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

ISSUARY = Path(sys.executable).with_name("issuary")
OPTIONS = ["--to", "out", "--id", "url", "--mix-sources", "--state-folder", "state", "--json"]
COUNTS = ("written", "new", "changed")


def loaded(kind: str):
    if kind == "threads":
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    if kind in ("path", "threads"):
        return "in"
    lines = b"".join(gzip.decompress(path.read_bytes()) for path in sorted(Path("in").iterdir()))
    if kind == "polars":
        import polars

        return polars.read_ndjson(lines)
    import msgspec

    records = msgspec.json.Decoder().decode_lines(lines)
    if kind == "pandas":
        import pandas

        return pandas.DataFrame(records)
    return records


def saved(crawl, kind: str) -> str:
    if kind == "dicts":
        import msgspec

        with open("crawl.jl", "wb") as file:
            encode = msgspec.json.Encoder().encode_lines
            file.writelines(encode(crawl[start : start + 1000]) for start in range(0, len(crawl), 1000))
    elif kind == "pandas":
        crawl.to_json("crawl.jl", orient="records", lines=True)
    elif kind == "polars":
        crawl.write_ndjson("crawl.jl")
    else:
        return crawl
    return "crawl.jl"


def by_function(job: str, crawl) -> dict:
    import issuary

    result = getattr(issuary, job)(crawl, to="out", id="url", mix_sources=True, state_folder="state")
    return {name: getattr(result, name) for name in COUNTS}


def printed_by(command: list) -> dict:
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main(job: str, kind: str, way: str) -> None:
    crawl = loaded(kind)
    began = time.perf_counter()
    if way == "command":
        counts = printed_by([ISSUARY, job, saved(crawl, kind), *OPTIONS])
    elif way == "function" and kind == "path":
        counts = printed_by([sys.executable, __file__, job, kind, "script"])
    else:
        counts = by_function(job, crawl)
    print(json.dumps(counts | {"seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
