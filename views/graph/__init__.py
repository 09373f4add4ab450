"""The graph view. `topology`, `layout` and what they import have no Qt, because they run in workers."""
