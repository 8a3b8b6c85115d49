"""Files of records: which ones a folder has, what they are called, and reading one."""
