"""Checks of single records, and of the fields that settings name."""
