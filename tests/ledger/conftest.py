import pytest

from airflow_watermark.publish.pipeline import publish
from airflow_watermark.publish.reset import reset
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.table import Table
from tests.support.formats import FORMATS
from tests.support.lake import clock


class Published:
    """A real table, its publisher and its ledger."""

    def __init__(self, written, url, **settings):
        self.written, self.url, self.ledger = written, url, open_ledger(url)
        self.table = Table(written.ref, written.catalog, lambda: self.ledger)
        self.settings = {"event_time_column": "ts", "window_commits": 1, **settings}

    def publish(self, now, *times):
        if times:
            self.written.append(*times, committed=now)
        with clock(now):
            return publish(self.table, settings=self.settings)

    def reset(self, now, to):
        with clock(now):
            return reset(self.table, to)

    def records(self):
        return self.ledger.partitions(self.written.load().identity, 0, 2**62)


@pytest.fixture
def published(request, tmp_path):
    def make(kind="iceberg", url=None, **settings):
        with clock("00:00"):
            written = FORMATS[kind](request)
        return Published(written, url or f"sqlite:///{tmp_path}/ledger.db", **settings)

    return make
