"""Records to and from bytes."""

import os

# Arrow's own allocator keeps tens of megabytes for each thread. It can be changed only before Arrow is imported.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
