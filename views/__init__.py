"""Widgets: records in, signals out."""
