"""One small interface to the places where files live."""

from issuary._storage.access import Access
from issuary._storage.store import Entry, Listing, Store
from issuary._storage.stores import Stores

__all__ = ["Access", "Entry", "Listing", "Store", "Stores"]
