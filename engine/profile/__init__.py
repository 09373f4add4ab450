"""Measuring a session, and writing the figures out."""
