"""The sinks: a folder and its copies, one file, standard output, memory, and a dry run."""
