"""Graph layout. It has no Qt, because it runs in a worker."""
