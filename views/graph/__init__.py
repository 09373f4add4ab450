"""The graph view. `layout` has no Qt, because it runs in the worker."""
