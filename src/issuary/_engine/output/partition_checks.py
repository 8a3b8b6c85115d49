"""What a stage checks before it partitions its batches by the values of records."""

import logging
import re
from collections.abc import Iterable

from issuary._engine.config import StageConfig
from issuary._state.head import head_of
from issuary.errors import ConfigurationError

logger = logging.getLogger("issuary")

_HIVE_KEY = re.compile(r"([^/=]+)={record\[")


def check_partitioning(config: StageConfig) -> None:
    if pattern := config.handling.routing.partitioned_name:
        head = head_of(config.layout)
        check_queued_with_partitions(pattern, (batch.partition for batch in head.open_batches))
        for key in _HIVE_KEY.findall(pattern) if "parquet" in config.output.tables else ():
            if f"{key}={{record[{key}]" in pattern and config.output.shape.keeps(key):
                logger.warning(
                    "%s is both a folder's key and a column, which pyarrow's read_table and pandas refuse. For them, "
                    "leave the column out with drop_fields (--drop %s), or give the folders another key.",
                    *(key, key),
                )


def check_queued_with_partitions(pattern: str, partitions: Iterable[str]) -> None:
    """Refuse a batch that was queued without a partition. It mixes the values, and would be wrong in any folder."""
    if pattern and not all(partitions):
        raise ConfigurationError(
            f"Some records were queued before the name pattern became {pattern!r}, so they are not split "
            "by its fields. Run the stage to its end with the earlier name, and then change it. Nothing is lost."
        )
