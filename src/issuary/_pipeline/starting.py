"""`issuary init`: a starter pipeline for a user's own project."""

from collections.abc import Iterator
from pathlib import Path

_STARTER = Path(__file__).with_name("starter")


def write_starter(root: Path) -> Iterator[tuple[Path, bool]]:
    """Write the starter's files, and yield each with whether it was written. One that exists is left as it is."""
    for template in sorted(path for path in _STARTER.iterdir() if path.is_file()):
        path = root / ("scripts" if template.suffix == ".py" else "") / template.name
        path.parent.mkdir(exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(template.read_bytes())
        except FileExistsError:
            yield path, False
        else:
            yield path, True
