"""The window: its state, its actions, and the wiring between the views and the worker."""
