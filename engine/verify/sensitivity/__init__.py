"""Finds where a converted or quantized model lost its accuracy."""
