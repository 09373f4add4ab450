import pytest

from support.forking import fork_workers


@pytest.fixture(autouse=True)
def forked_workers(monkeypatch):
    """The tests of faults and of the command line start workers as the product does."""
    fork_workers(monkeypatch)
