"""From settings to a stage: its config, source, parser, policy and sink."""
