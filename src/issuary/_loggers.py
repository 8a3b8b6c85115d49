"""The loggers of the lines that `issuary up` may leave out. Only a logger's name travels in every kind of log."""

import logging

routine = logging.getLogger("issuary.routine")
"""For what every run says, such as its stats."""
published = logging.getLogger("issuary.published")
"""For each file that has appeared."""
missing_folder = logging.getLogger("issuary.missing_folder")
"""For an input folder that does not exist yet."""
