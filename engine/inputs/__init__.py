"""The values that a model runs on: read from files, or generated."""
