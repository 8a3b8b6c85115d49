"""`search_keywords`: a repeat gives its keywords to the first record of its id, while that is still queued."""

from typing import Any

from issuary._engine.blocks.block import Keys
from issuary._engine.policy import Decision
from issuary._formats.records import encode_line
from issuary._formats.shape import KEYWORDS, keyword_list
from issuary._formats.spans import Mask
from issuary._rounds.columns.key_columns import KeywordColumn
from issuary._rounds.policies.keep_first import KeepFirst


class MergeKeywords(KeepFirst):
    """Keeps the first record of an id, and amends it with the keywords of its repeats."""

    key_columns = (*KeepFirst.key_columns, KeywordColumn())

    def decide(self, keys: Keys, are_new: Mask) -> Decision:
        return super().decide(keys, are_new)._replace(amendments=keys.column(KeywordColumn))

    def amendment_of(self, item: Any) -> bytes:
        keywords = keyword_list(item.get(KEYWORDS))
        return encode_line(keywords).removeprefix(b"[").removesuffix(b"]\n") if keywords else b""
