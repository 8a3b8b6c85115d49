"""The last known record of each id, for a stage that tracks changes."""
