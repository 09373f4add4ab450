"""Decodes with the state on the device, and with one plan for all lengths."""
