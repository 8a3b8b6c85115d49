"""Blocks of records, and the workers that hold their bytes."""
