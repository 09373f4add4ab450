"""Frozen data that crosses from the engine to its fronts. Imports nothing heavy."""
