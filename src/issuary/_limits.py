"""The sizes and times at which the engine changes its ways. None of them changes a result."""

from dataclasses import dataclass

_KB, _MB = 1 << 10, 1 << 20


@dataclass(slots=True)
class Limits:
    """Tests shrink these, so that a few dozen records take the paths of millions."""

    block_bytes: int = 8 * _MB
    """So many bytes of plain lines are parsed together."""
    whole_file_bytes: int = 16 * _MB
    """A file up to this size, packed or plain, is read in one go."""
    backlog_for_workers: int = 1 * _MB
    """With less input waiting, forking workers costs more time than it saves."""
    backlog_for_spawned_workers: int = 16 * _MB
    """With less input waiting, starting workers as fresh interpreters costs more time than it saves."""
    direct_pieces: int = 256
    """Up to so many plain pieces of a block go straight into their batches' files."""
    encoded_piece_bytes: int = 48 * _KB
    """Pieces of this average size compress well on their own."""
    member_bytes: int = 512 * _KB
    """So many bytes of plain lines go into a gzip member or a zstd frame, where we have the choice."""
    gather_bytes: int = 8 * _MB
    """So many bytes of pieces are joined in memory at a time."""
    spool_bytes: int = 768 * _MB
    spool_pieces: int = 1_000_000
    """Past either, the spool is emptied into the batches' files."""
    recent_ids: int = 1 << 21
    """So many ids fit the table in memory. It is a power of two."""
    queued_ids: int = 1 << 14
    """The first capacity of the table that finds queued records. A power of two."""
    merge_step_ids: int = 1 << 18
    inline_merge_ids: int = 5 << 20
    """About half a second's work. Larger merges of segments run on a thread."""
    checked_segment_bytes: int = 32 * _MB
    """A segment up to this size has all its checksums compared when it is opened."""
    frame_bytes: int = 8 * _KB
    """So many bytes of known records are compressed together, and so must be inflated to get at one."""
    pack_bytes: int = 128 * _MB
    """So many bytes of known records, as plain lines, go into one file."""
    plain_parcel_bytes: int = 1024 * _MB
    """A run gathers so much on local disk before it starts to compress, which would take a quarter of its time."""
    sampled_records: int = 128
    """So many records of a block tell how often fields are filled. With checks, it is so many of each source."""
    compared_records: int = 1000
    """So many of each source's changed records tell how their values have moved."""
    sources_counted: int = 1000
    lineage_in_head: int = 100
    lineage_in_file: int = 5000
    """So many of the inputs and files that a stage notes for `issuary redo` go into its head, and into one file."""
    still_after_secs: float = 5
    """A table whose last row has no line ending must have been unchanged for this long."""
    check_input_after_secs: float = 10
    commit_in_parts_after_secs: float = 30
    """An input that takes this long is committed in parts, once it has been checked to its end for damage."""
    hook_step_secs: float = 0.5
    """Record hooks get about this much work at a time."""

    @property
    def least_block_bytes(self) -> int:
        """Where lines are gathered a little at a time, so many are enough for a block."""
        return (self.block_bytes + 1) // 2


limits = Limits()
