"""Models in memory: loading, saving, node identity, shapes and diffs."""
