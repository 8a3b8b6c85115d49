"""The rules for which records are written. None of them needs a stage."""
