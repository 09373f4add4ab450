"""Pins what has been released: a later release may add to it, and must keep all of it.

The files in `data` were written by the first release. Add to them by hand, and never renew them from the current
code: when a test here fails, the code has broken a promise.
"""
