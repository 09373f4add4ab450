"""Painting a laid-out graph, and moving around in it."""
