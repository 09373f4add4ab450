"""Keeps what a backend starts, such as a browser, for as long as one request of the user's lasts."""

import atexit
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol


class Resource(Protocol):
    def close(self) -> None: ...


class Scope:
    """The resources of one request, each under a key of its backend's choosing."""

    def __init__(self) -> None:
        self.resources: dict[Hashable, Resource] = {}
        self.model_folder: Path | None = None  # near which a backend may look for its runtime

    def close(self) -> None:
        while self.resources:
            _, resource = self.resources.popitem()
            resource.close()


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)
# For a backend that is used outside any request.
_process_scope = Scope()
atexit.register(_process_scope.close)


def current_scope() -> Scope:
    return _current.get() or _process_scope


@contextmanager
def request_scope(model_folder: Path | None = None) -> Iterator[None]:
    """Marks one request. Scopes may nest, and the outermost closes the resources."""
    outer = _current.get()
    scope = outer or Scope()
    scope.model_folder = scope.model_folder or model_folder
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
        if outer is None:
            scope.close()
