"""Exactly-once processing. `stage.py` gives the order of a commit; nothing here knows a script or a command line."""
