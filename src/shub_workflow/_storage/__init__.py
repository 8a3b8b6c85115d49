"""One small interface to the places where files live."""

from shub_workflow._storage.access import Access
from shub_workflow._storage.store import Entry, Listing, Store
from shub_workflow._storage.stores import Stores

__all__ = ["Access", "Entry", "Listing", "Store", "Stores"]
