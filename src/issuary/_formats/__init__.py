"""Records to and from bytes."""
