"""The public functions, and their results. They import the engine only when they are called."""
