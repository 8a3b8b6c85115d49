"""Writing records that have not come through the queues into one file."""

import tempfile
from collections.abc import Iterable
from functools import partial
from typing import Any

from issuary._engine.stage import Stage
from issuary._formats.kinds import Format
from issuary._formats.options import CsvStyle
from issuary._formats.records import encode_line
from issuary._formats.schema import Schema
from issuary._formats.writing import TABLES, write_batch
from issuary._limits import limits


def write_file(records: Iterable[Any], path: str, kind: Format, style: CsvStyle, stage: Stage | None) -> int:
    """Return how many there were. A table has the stage's columns, which are known only after the last record."""
    schema, count = (stage and stage.schema) or Schema({}, kind.syntax == "parquet"), 0
    with tempfile.TemporaryFile() as lines, open(path, "wb") as file:
        for line in map(encode_line, records):
            if kind.syntax in TABLES:
                schema.admit(line)
            lines.write(line)
            count += 1
        if stage and stage.schema:
            stage.fix_columns()
        else:
            schema.publish()
        lines.seek(0)
        blocks = map(b"".join, iter(partial(lines.readlines, limits.block_bytes), []))
        write_batch(blocks, kind, schema.published, style, file)
    return count
