"""The window's state. It has no Qt and starts no work: controllers change it, and its events tell the panes."""
