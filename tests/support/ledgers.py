"""Empty ledgers, reachable through the connection `watermark_ledger`."""

import json

import pytest

from airflow_watermark.store.ledger.location import open_ledger

VARIABLE = "AIRFLOW_CONN_WATERMARK_LEDGER"


@pytest.fixture
def ledger_file(tmp_path, monkeypatch):
    path = tmp_path / "ledger" / "watermarks.db"
    monkeypatch.setenv(VARIABLE, json.dumps({"conn_type": "sqlite", "host": str(path)}))
    return path


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger_url(request, monkeypatch):
    if request.param == "sqlite":
        return f"sqlite:///{request.getfixturevalue('ledger_file')}"
    url = request.getfixturevalue("postgres").create_database()
    monkeypatch.setenv(VARIABLE, url.replace("postgresql+psycopg2", "postgres"))
    return url


@pytest.fixture
def ledger(ledger_url):
    return open_ledger(ledger_url)
