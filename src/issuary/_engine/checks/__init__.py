"""Whether a record, and a whole round, are as they should be."""
