"""The current input, and when it may be committed in parts."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from msgspec.structs import replace

from issuary._engine.blocks.pool import on_a_thread, result_unless_stopped
from issuary._engine.files.reading import End, Start
from issuary._limits import limits
from issuary._state.head import Receipt
from issuary.errors import InputError, NotReadyError


class Attempt:
    """One try at one input."""

    def __init__(self, name: str, receipt: Receipt | None) -> None:
        self.name = name
        self.receipt = receipt
        self.start = Start()
        self.end: End | None = None
        self.without_list = 0
        """How many of its records had no list to explode."""
        self.error: InputError | None = None
        self.committed_lines = 0
        """How many of its lines count already, whatever becomes of the rest."""
        self._began = time.monotonic()
        self._check: Future[Receipt] | None = None

    def position_after(self, lines: int, earlier: Receipt | None, check: Callable[[str], Receipt]) -> Receipt | None:
        """A receipt for that many lines, if the input has taken so long that they are to count without the rest.

        Raises `InputError` if the rest is damaged. The check starts early, to be through in time.
        """
        if earlier and earlier.is_partial and earlier.version == self.start.version and not self._check:
            return replace(earlier, lines=lines) if lines < earlier.whole_lines else None
        elapsed = time.monotonic() - self._began
        if not self._check and elapsed >= min(limits.check_input_after_secs, limits.commit_in_parts_after_secs):
            self._check = on_a_thread(partial(check, self.name), "issuary-check")
        if not self._check or elapsed < limits.commit_in_parts_after_secs:
            return None
        whole = result_unless_stopped(self._check)
        if whole.version != self.start.version:
            raise NotReadyError("it changed while it was being read")
        # The last line may yet grow, so it counts only with the whole.
        return replace(whole, plain_bytes=0, lines=lines, whole_lines=whole.lines) if lines < whole.lines else None

    def unchecked_position(self, lines: int, after_secs: float) -> Receipt | None:
        """Do what `position_after` does, for an input that is streamed. No run goes on from such a receipt."""
        return Receipt("", lines=lines, whole_lines=lines + 1) if time.monotonic() - self._began >= after_secs else None


class InputObserver:
    """Is told of each input of a run. A subclass overrides what it needs."""

    def before_input(self, name: str) -> None:
        """An input comes next. None is being read, so this may commit."""

    def begin_work(self) -> None:
        """A piece of work begins that counts wholly or not at all: an input, or something else."""

    def begin(self, attempt: Attempt) -> None:
        """The input's records come next."""

    def note_bytes(self, count: int) -> None:
        """So many more bytes of input, as it is stored, have been read."""

    def finish(self, attempt: Attempt) -> None:
        """The input was read to its end. What this changes in the stage counts with the input."""

    def refuse(self, attempt: Attempt) -> None:
        """The input was found unusable."""

    def before_retrying(self, round_number: int) -> None:
        """Records that were rejected in that round are fed in again next."""
