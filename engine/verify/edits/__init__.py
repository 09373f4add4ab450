"""Verifies an edit against the step before it."""
