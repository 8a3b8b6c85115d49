"""One small interface to the places where files live."""

from shub_workflow._storage.local import LocalStore
from shub_workflow._storage.store import Entry, Listing, Store
from shub_workflow.errors import ConfigurationError

__all__ = ["STATE_SUFFIX", "Entry", "Listing", "Store", "store_for"]

STATE_SUFFIX = ".state"
"""Ends the name of a folder that holds the state of stages. Listings for users leave such folders out."""


def store_for(path: str) -> Store:
    if "://" in path:
        raise ConfigurationError(f"{path} is not a local path, and this version has no other stores. Use a folder.")
    return LocalStore()
