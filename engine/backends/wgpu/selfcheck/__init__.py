"""Checks a driver by running kernels against NumPy, and remembers which ones to avoid."""
