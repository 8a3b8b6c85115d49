"""Running the project's spiders and scripts as jobs."""
