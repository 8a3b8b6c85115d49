"""From a block's chosen records to published batch files."""
