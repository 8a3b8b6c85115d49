"""What becomes of a record, given the others of its id. There is one file for each policy."""
