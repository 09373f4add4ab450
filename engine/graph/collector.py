"""Keeps Python's garbage collector out of the way while a graph grows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pauses the collector, which would rescan every graph in memory again and again while a large one is built."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def never_collected() -> Iterator[None]:
    """For what stays until the process ends, such as modules: the collector skips it, now and later."""
    with without_garbage_collection():
        yield
        gc.freeze()
