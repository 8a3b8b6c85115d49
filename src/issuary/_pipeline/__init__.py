"""Whole pipelines: their file, their launchers and their status."""
