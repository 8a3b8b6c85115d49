"""A stage's stored state: its head, its claim, and the parts of it that are plain values."""
