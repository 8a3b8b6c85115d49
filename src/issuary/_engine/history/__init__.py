"""The ids that a stage remembers."""
