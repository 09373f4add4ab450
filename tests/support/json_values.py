"""Walks parsed JSON, for tests that change one value at a time."""


def places_in(value):
    """Each container and key under which a value lies, at any depth."""
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list):
        items = enumerate(value)
    else:
        return
    for key, item in items:
        yield value, key
        yield from places_in(item)
