"""What a stage checks before it partitions its batches by the values of records."""

import logging
import re
from collections.abc import Iterable

from issuary._engine.config import StageConfig
from issuary._engine.output.name_pattern import partitioned_name
from issuary._engine.state.head import read_head
from issuary._engine.state.layout import HEAD
from issuary.errors import ConfigurationError
from shub_workflow.issuer._script import Script

logger = logging.getLogger("shub_workflow.issuer")

_HIVE_KEY = re.compile(r"([^/=]+)={record\[")


def check_partitioning(script: Script, config: StageConfig) -> None:
    if pattern := partitioned_name(script.output_name):
        head = read_head(config.layout.store, config.layout.path(HEAD))[0]
        check_queued_with_partitions(script, (batch.partition for batch in head.open_batches))
        for key in _HIVE_KEY.findall(pattern) if "parquet" in config.output.tables else ():
            if f"{key}={{record[{key}]" in pattern and config.output.shape.keeps(key):
                logger.warning(
                    "%s is both a folder's key and a column, which pyarrow's read_table and pandas refuse. For them, "
                    "leave the column out with drop_fields (--drop %s), or give the folders another key.",
                    *(key, key),
                )


def check_queued_with_partitions(script: Script, partitions: Iterable[str]) -> None:
    """Refuse a batch that was queued without a partition. It mixes the values, and would be wrong in any folder."""
    if partitioned_name(script.output_name) and not all(partitions):
        raise ConfigurationError(
            f"Some records were queued before the name pattern became {script.output_name!r}, so they are not split "
            "by its fields. Run the stage to its end with the earlier name, and then change it. Nothing is lost."
        )
