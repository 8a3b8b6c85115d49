"""The `issuary` command: parse, call, print."""
