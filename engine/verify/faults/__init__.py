"""Finds the nodes that a runtime gets wrong, by running parts of the model on it and on a reference."""
