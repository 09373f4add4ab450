import pytest

from released.models import write_models


@pytest.fixture
def models(tmp_path, monkeypatch):
    """Works in a folder that holds the small models."""
    write_models(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
