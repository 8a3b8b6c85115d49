"""What the workers compute for each record, on behalf of the policies."""

import os

import numpy as np

from issuary._engine.blocks.key_columns import BlockRecords, KeyColumn
from issuary._formats.fields import ABSENT, top_level_keys, values_at
from issuary._formats.lines import as_lines
from issuary._formats.records import encode_lines
from issuary._formats.shape import CHANGE, KEYWORDS, keyword_list, names_a_change
from issuary._formats.spans import Mask, Spans, interleave, lines_in
from issuary._rounds.checks.filling import Sample, positions_to_sample, sample_of
from issuary._rounds.columns.comparison import Comparer, Digests
from issuary._rounds.columns.ranks import Ranks, ranks_of
from issuary._rounds.config import Comparison


class DigestColumn(KeyColumn[Digests]):
    """A hash of the compared fields of each record, as they are spelt."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    def compute(self, records: BlockRecords) -> Digests:
        return Comparer(self.comparison).digests(records.queued_lines())


class RankColumn(KeyColumn[Ranks]):
    """Each record's value at a path, as bytes that sort as the values do."""

    def __init__(self, path: str) -> None:
        self.path = path

    @property
    def rounded_fields(self) -> tuple[str, ...]:
        return tuple(top_level_keys([self.path]))

    def compute(self, records: BlockRecords) -> Ranks:
        by_field = {field: records.values_of(field) or [ABSENT] * len(records) for field in self.rounded_fields}
        return ranks_of(values_at(by_field, self.path))


class ChangeColumn(KeyColumn[Mask]):
    """Which records are changes that an earlier stage found."""

    def __init__(self, sets_apart: bool = False) -> None:
        """If it `sets_apart` the changes, they get random fingerprints, and so have no rival for their ids.

        They get their own again in the second pass, as their lines are then parsed anew.
        """
        self.sets_apart = sets_apart

    @property
    def fields(self) -> tuple[str, ...]:
        return (CHANGE,)

    def compute(self, records: BlockRecords) -> Mask | None:
        if (values := records.values_of(CHANGE)) is None:
            return None
        are_changes = np.fromiter(map(names_a_change, values), bool, len(values))
        for column in records.fingerprints if self.sets_apart else ():
            column[are_changes] = np.frombuffer(os.urandom(column.itemsize * int(are_changes.sum())), column.dtype)
        return are_changes


class KeywordColumn(KeyColumn[Spans]):
    """Each record's `search_keywords`, as a JSON list without its brackets."""

    @property
    def fields(self) -> tuple[str, ...]:
        return (KEYWORDS,)

    def compute(self, records: BlockRecords) -> Spans | None:
        if (values := records.values_of(KEYWORDS)) is None:
            return None
        lists = lines_in(encode_lines(values if set(map(type, values)) == {list} else list(map(keyword_list, values))))
        return lists._replace(starts=lists.starts + len(b"["), ends=lists.ends - len(b"]\n"))


class SampleColumn(KeyColumn[Sample]):
    """Which fields are filled, for a sample of the records."""

    def __init__(self, is_checked: bool) -> None:
        self.is_checked = is_checked
        """Whether the round will be judged by its sample."""

    def compute(self, records: BlockRecords) -> Sample:
        positions = positions_to_sample(records.source_numbers, len(records.queued[0].data), self.is_checked)
        lines = interleave([column.take(positions) for column in records.queued])[0]
        return sample_of(as_lines(bytes(lines)), positions, len(records), self.is_checked)
