"""Graph rewrites, a file each, with their catalog and the history of steps."""
