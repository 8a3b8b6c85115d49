"""Finding a record in the files that lie in a stage's input folder, and that it has not read yet."""

from contextlib import suppress
from datetime import UTC, datetime

from issuary._engine.files.reading import line_blocks, read_file
from issuary._formats.options import OF_OWN_FILES
from issuary._pipeline.input_folders import files_for
from issuary._pipeline.plan import Instance
from issuary._provenance.findings import Finding, as_change, change_in
from issuary._provenance.place import Member, Place
from issuary._provenance.wanted import Wanted
from issuary._storage.paths import shown
from issuary.errors import IssuaryError


def waiting_for(place: Place, reader: Instance, wanted: dict[Member, Wanted], most_files: int) -> Finding | None:
    """The latest of the reader's waiting files that has the record. The reader need never have run."""
    own = next((member for member in place.members if member.instance is reader), None)
    feeder = next((member for member in place.members if member.instance in place.order.feeders(reader)), None)
    if reader.kind != "files" or not (asker := feeder or own):
        return None
    is_stamped = bool(feeder and feeder.state.head.stamps)
    were_read = {own.input_path(name) for name in own.state.head.done} if own else set()
    files = [entry for entry in files_for(place.store, reader) if entry.path not in were_read]
    for entry in sorted(files, key=lambda entry: (entry.modified, entry.path), reverse=True)[:most_files]:
        found = []
        # The stage may take the file at any moment, and one that is damaged is for the stage to report.
        with suppress(IssuaryError):
            for block in line_blocks(read_file(place.store, entry.path, None, OF_OWN_FILES)):
                found += [line for line in block if wanted[asker].is_in(line, is_stamped)]
        if found:
            day = datetime.fromtimestamp(entry.modified, UTC).date().isoformat()
            change = change_in(found[-1])
            text = f"waiting{as_change(change)} in {shown(entry.path)}, which it has not read yet"
            return Finding("waiting", text, day=day, input=shown(entry.path), change=change)
    return None
