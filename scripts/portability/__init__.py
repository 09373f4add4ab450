"""Checks of the GPU kernels on compilers and systems that the tests do not reach. `check_portability.py` runs them."""
