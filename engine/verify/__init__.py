"""Checks that a step or a backend still gives the original's results, and finds what is at fault if not."""
