"""One table of `id`, `ts` and `shard` in each format, behind the same calls.

`append`, `overwrite` and `compact` each make one commit, and return its id.
"""

import shutil

import pytest
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.table.snapshots import Operation

from airflow_watermark._clock import now_millis
from airflow_watermark.formats import adapter
from airflow_watermark.formats.iceberg.adapter import IcebergCatalog
from airflow_watermark.formats.memory import MemoryCatalog, MemoryLog
from airflow_watermark.formats.paimon.adapter import PaimonCatalog
from airflow_watermark.model.log import DataFile, Field, FieldType
from airflow_watermark.model.tables import DeltaLakeTable, IcebergTable, PaimonTable
from tests.support.lake import clock, rows
from tests.support.paimon import ms
from tests.support.paimon_data import PaimonRows


class Written:
    def load(self):
        return self.catalog.load(self.ref)


class IcebergWritten(Written):
    def __init__(self, request):
        self._lake = request.getfixturevalue("lake")
        self.ref, self.namespace = IcebergTable("lake.orders"), "lake"
        self.catalog = IcebergCatalog(self._lake.catalog)
        self.append = self._lake.append
        self.create()

    def create(self):
        self._lake.create(event_time_column=None, window_commits=None)

    def overwrite(self, *times, committed=None):
        return self._replace(rows(*times), Operation.OVERWRITE, committed)

    def compact(self, committed=None):
        return self._replace(self._lake.load().scan().to_arrow(), Operation.REPLACE, committed)

    def roll_back(self, to):
        self._lake.load().manage_snapshots().rollback_to_snapshot(to).commit()

    def expire(self, keep):
        self._lake.expire(keep=keep)

    def drop(self):
        self._lake.catalog.drop_table("lake.orders")

    def _replace(self, data, operation, committed):
        table = self._lake.load()
        with clock(committed), table.transaction() as transaction:
            with transaction.update_snapshot().overwrite() as update:
                for task in table.scan().plan_files():
                    update.delete_data_file(task.file)
                for file in _dataframe_to_data_files(table.metadata, data, table.io):
                    update.append_data_file(file)
            # pyiceberg makes no snapshot of type replace.
            transaction._updates[0].snapshot.summary.__dict__["operation"] = operation
        return self._lake.load().metadata.current_snapshot_id


class PaimonWritten(Written):
    def __init__(self, request):
        self._paimon = request.getfixturevalue("paimon")
        self.ref, self.namespace = PaimonTable("lake.orders"), "lake"
        self.catalog = PaimonCatalog(self._paimon.options)
        self.create()

    def create(self):
        table = PaimonRows(self._paimon)
        self.append, self.overwrite, self.compact = table.append, table.overwrite, table.compact

    def roll_back(self, to):
        self._paimon.rollback(to)

    def expire(self, keep):
        self._paimon.expire(keep=keep)

    def drop(self):
        shutil.rmtree(self._paimon.path())


class DeltaWritten(Written):
    def __init__(self, request):
        self._delta = request.getfixturevalue("delta")
        self.ref, self.namespace = DeltaLakeTable(self._delta.path), str(self._delta.directory.parent)
        self.catalog = adapter("delta").from_options("", {})
        self.append = self._delta.append
        self.create()

    def create(self):
        self._delta.create(committed="00:00")

    def overwrite(self, *times, committed=None):
        return self._delta.append(*times, committed=committed, mode="overwrite")

    def compact(self, committed=None):
        with self._delta.dated(committed):
            self._delta.open().optimize.compact()
        return self._delta.version

    def roll_back(self, to):
        with self._delta.dated(None):
            self._delta.open().restore(to)

    def expire(self, keep):
        self._delta.clean_up(before=self._delta.version + 1 - keep)

    def drop(self):
        shutil.rmtree(self._delta.path)


class MemoryWritten(Written):
    """It only grows, and its files have no bounds."""

    def __init__(self, request):
        types = {"id": FieldType.INTEGER, "ts": FieldType.INSTANT, "shard": FieldType.TEXT}
        fields = [Field(n, (name,), kind, kind.name) for n, (name, kind) in enumerate(types.items())]
        self._log = MemoryLog(fields, {})
        self.ref, self.catalog = IcebergTable("lake.orders"), MemoryCatalog(self._log)

    def append(self, *times, shard="a", committed=None):
        handle = (rows(*times, shard=shard).to_batches()[0], 0, len(times))
        self._log.append(ms(committed) or now_millis(), [DataFile("memory", len(times), {}, handle)])
        return self._log.head.id


FORMATS = {"iceberg": IcebergWritten, "paimon": PaimonWritten, "delta": DeltaWritten}

LOGS = {**FORMATS, "memory": MemoryWritten}


@pytest.fixture(params=FORMATS)
def any_table(request):
    return LOGS[request.param](request)
