"""The rejected records of a command that keeps no state. They stay on this machine, away from what is delivered."""

import os
from itertools import chain

from xxhash import xxh3_64

from issuary._engine.rejects.stored import state_home
from issuary._state.layout import REJECTED
from issuary._storage import Stores
from issuary._storage.local import read_chunks
from issuary.errors import StorageError


def keep_loose(store: Stores, paths: list[str]) -> str:
    """Join these local files of rejected records into one that lasts, and return its path.

    It is named by its content, so the same run again adds nothing, and no other run replaces it.
    """
    digest = xxh3_64()
    for path in paths:
        for chunk in read_chunks(path):
            digest.update(chunk)
    kept = os.path.join(_folder(), f"{digest.hexdigest()}.jl")
    try:
        store.write(kept, chain.from_iterable(map(read_chunks, paths)))
    except StorageError as error:
        raise StorageError(f"The rejected records cannot be kept. {error} XDG_STATE_HOME chooses the place.") from None
    store.sync()
    return kept


def is_loose(path: str) -> bool:
    return os.path.isfile(path) and os.path.dirname(os.path.realpath(path)) == os.path.realpath(_folder())


def _folder() -> str:
    return os.path.join(state_home(), REJECTED)
