"""Where a record came from and where it went: `issuary trace` and `issuary redo`."""
