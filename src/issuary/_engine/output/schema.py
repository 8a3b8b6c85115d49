"""A stage's side of a delivery of tables: where its schema comes from, and when its columns are fixed."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from issuary._engine.config import Output
from issuary._engine.files.listing import files_under
from issuary._engine.files.names import is_for_readers
from issuary._engine.files.reading import line_blocks, read_file
from issuary._formats.kinds import format_of
from issuary._formats.options import OF_OWN_FILES
from issuary._formats.records import decode_record
from issuary._formats.schema import Columns, Schema, case_clashes
from issuary._state.head import Head, StoredSchema
from issuary._state.layout import Layout
from issuary._state.states import states_writing_to
from issuary._storage.store import Chunk
from issuary.errors import ConfigurationError, InputError, MissingFileError, RecordError

logger = logging.getLogger("issuary")


class Tables:
    """Keeps the schema of one output folder."""

    def __init__(self, layout: Layout, head: Head, output: Output, restart: bool) -> None:
        """`layout` and `head` are those of the real stage, in a dry run too."""
        self._layout, self._output, self._input = layout, output, head.input
        self._syntaxes = set(output.tables)
        is_typed = "parquet" in self._syntaxes
        shape = output.shape
        implied = shape.implied_types() if is_typed else {}
        self.schema = schema = Schema(implied | dict(output.types), is_typed, shape.flattens)
        if head.schema is not None and head.schema.is_typed == is_typed and head.schema.published:
            schema.columns, schema.published = self._kept(head.schema.columns), self._kept(head.schema.published)
        elif head.balance.written and head.schema is None:
            schema.follow(self._kept(self._columns_of_first_file()))
        elif is_typed:
            schema.respect(self._columns_of_first_file())
        self._follow_other_stages()
        self._check_declared_types(restart)
        for title in (titles := list(map(shape.title_of, shape.columns))):
            schema.include(title)
        if titles:
            schema.columns = dict.fromkeys(titles) | schema.columns

    def savepoint(self) -> None:
        self.schema.savepoint()

    def rollback(self) -> None:
        self.schema.rollback()

    def store_in(self, head: Head) -> None:
        head.schema = StoredSchema(self.schema.is_typed, self.schema.columns, self.schema.published)

    def fix_columns(self) -> list[str]:
        """Fix the columns of the files that are about to be written. Return those that earlier files lack."""
        if self.schema.columns != self.schema.published:
            self._follow_other_stages()
        earlier = self.schema.published
        if added := self.schema.publish():
            logger.warning("From here on, the files of %s also have the columns %s.", self._layout.output, added)
        if (added or not earlier) and (clashes := list(case_clashes(self.schema.published))):
            logger.warning(
                "Some columns differ only in letter case: %s. Readers that ignore case, such as DuckDB, rename or "
                "refuse them. Leave one out with --drop (drop_fields), or rename it with --field (output_fields).",
                "; ".join(" and ".join(names) for names in clashes),
            )
        return added

    def _kept(self, columns: Columns) -> Columns:
        return {name: kind for name, kind in columns.items() if self._output.shape.may_give(name)}

    def _follow_other_stages(self) -> None:
        layout = self._layout
        for other, head in states_writing_to(layout.store, layout.output, [layout.root]):
            if other.folder != layout.folder and head.schema and head.schema.is_typed == self.schema.is_typed:
                is_other_slot = head.input_slot is not None and head.input == self._input
                (self.schema.follow if is_other_slot else self.schema.respect)(self._kept(head.schema.published))

    def _check_declared_types(self, restart: bool) -> None:
        contradicted = [path for path in self.schema.contradicted() if path in self._output.types]
        if (contradicted or restart) and not self._first_file():
            self.schema.columns = self.schema.published = {}
        elif contradicted and self.schema.is_typed:
            raise ConfigurationError(
                f"The files in {self._layout.output} have another type for {contradicted[0]}, and readers would "
                "convert one to the other. Write to a new folder, or move those files away."
            )
        else:
            self.schema.reconsider(contradicted)

    def _first_file(self) -> str | None:
        """Return the file from which readers of the whole folder take their columns."""
        syntaxes = {"parquet"} if "parquet" in self._syntaxes else self._syntaxes
        paths = (entry.path for entry in files_under(self._layout.store, self._layout.output).files)
        return next(
            (p for p in paths if (kind := format_of(p)) and kind.syntax in syntaxes and is_for_readers(p)), None
        )

    def _columns_of_first_file(self) -> Columns:
        """Return the columns of a folder that was written without a schema."""
        with suppress(InputError, RecordError, MissingFileError, StopIteration):
            if (path := self._first_file()) and self.schema.is_typed:
                from issuary._formats.parquet_writing import columns_of

                return columns_of(self._layout.store.read(path))
            if path:
                lines = chain.from_iterable(line_blocks(read_file(self._layout.store, path, None, OF_OWN_FILES)))
                return dict.fromkeys(decode_record(next(filter(bytes.strip, lines))))
        return {}


def admit_restored(blocks: Iterable[Chunk], layout: Layout, output: Output, schema: Schema | None) -> None:
    """The records of an earlier run may have been queued for another format, or with other types."""
    try:
        for block in blocks if schema or output.shape.has_checks else ():
            if schema:
                schema.admit_queued(bytes(block))
    except RecordError as error:
        remedy = f", or move the files in {layout.output} away" if schema else ""
        raise ConfigurationError(
            f"A record that waits in {layout.folder} cannot be written, as {error}. "
            f"To go on here, leave the declared type out{remedy}."
        ) from None
