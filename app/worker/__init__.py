"""The engine in a process of its own: a driver may abort it, and cancelling kills it."""
