"""The key columns that the policies ask of the workers."""
