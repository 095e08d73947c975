import pytest

from airflow_watermark.formats.storage.base import Storage


@pytest.fixture
def calls(monkeypatch):
    """Every storage call, as `(method, path)`."""
    seen = []
    attempt = Storage._attempt

    def counted(self, action, path):
        seen.append((action.__name__.lstrip("_"), path))
        return attempt(self, action, path)

    monkeypatch.setattr(Storage, "_attempt", counted)
    return seen
