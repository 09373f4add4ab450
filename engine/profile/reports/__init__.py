"""Profiles as files: captures, JSON, CSV, traces and the HTML report."""
