"""Records that were turned away."""
