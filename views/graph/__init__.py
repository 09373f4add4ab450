"""The graph view. `outline`, `layout` and what they import have no Qt, because they run in workers."""
