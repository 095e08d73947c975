"""What writers do to a table of `id`, `ts` and `shard`, in each format. Commits return their id."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
from pyiceberg.types import StringType

from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.sensors.delta import DeltaWatermarkSensor
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from tests.support.delta import Delta
from tests.support.formats import IcebergWritten
from tests.support.iceberg import replace_table
from tests.support.lake import Lake, rows
from tests.support.paimon import Paimon
from tests.support.paimon_data import PaimonRows


def files_under(directory):
    return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in directory.rglob("*")}


class IcebergWriter(IcebergWritten):
    forgets_undone_commits = False
    name, flags = "lake.orders", ()
    hook, sensor = IcebergWatermarkHook, IcebergWatermarkSensor

    def __init__(self, directory):
        self._lake = Lake(directory)
        self.environment = self._lake.environment
        self.create()

    def append(self, pairs, now):
        return self._lake.append(*pairs)

    def rewrite(self, pairs):
        return self.overwrite(*pairs)

    def add_column(self, name):
        with self._lake.load().update_schema() as update:
            update.add_column(name, StringType())

    def replace_in_place(self):
        replace_table(self._lake)

    def expire(self):
        self._lake.expire(keep=1)

    def contents(self):
        """All of its metadata but our keys, and what any commit changes."""
        metadata = json.loads(Path(self._lake.metadata_location().removeprefix("file://")).read_text())
        theirs = {k: v for k, v in metadata.pop("properties", {}).items() if not k.startswith("watermark.")}
        del metadata["last-updated-ms"], metadata["metadata-log"]
        return metadata, theirs


class PaimonWriter:
    forgets_undone_commits = True
    name, flags = "lake.orders", ("--conn-id", "paimon_default")
    hook, sensor = PaimonWatermarkHook, PaimonWatermarkSensor

    def __init__(self, directory):
        self._paimon = Paimon(directory)
        self.environment = self._paimon.environment
        self.create()

    def create(self):
        self._table = PaimonRows(self._paimon)
        self.compact, self.roll_back = self._table.compact, self._paimon.rollback

    def append(self, pairs, now):
        """The writer's own watermark is the clock, so a sensor that fell back on it would release early."""
        return self._table.append(*pairs, watermark=now)

    def rewrite(self, pairs):
        return self._table.overwrite(*pairs)

    def add_column(self, name):
        self._table.alter()

    def expire(self):
        self._paimon.expire(keep=1)

    def drop(self):
        shutil.rmtree(self._paimon.path())

    def contents(self):
        return files_under(self._paimon.path())


class DeltaWriter:
    forgets_undone_commits = False
    flags = ()
    hook, sensor = DeltaWatermarkHook, DeltaWatermarkSensor

    def __init__(self, directory):
        self._delta = Delta(directory / "orders")
        self.name, self.environment = self._delta.path, {}
        self.create()

    def create(self):
        self._delta.create()

    def append(self, pairs, now):
        return self._delta.append(self._whole(rows(*pairs)))

    def rewrite(self, pairs):
        return self._delta.append(self._whole(rows(*pairs)), mode="overwrite")

    def compact(self):
        if not self._delta.open().optimize.compact()["numFilesAdded"]:
            return None
        with self._delta.dated(None):
            return self._delta.version

    def add_column(self, name):
        """By a merge of a row with no event time, for which deltalake gives the table a new id."""
        source = self._whole(rows(None)).append_column(name, pa.array(["x"]))
        merge = self._delta.open().merge(source, "false", "s", "t", merge_schema=True)
        with self._delta.dated(None):
            merge.when_not_matched_insert_all().execute()
        return self._delta.version

    def roll_back(self, to):
        with self._delta.dated(None):
            self._delta.open().restore(to)

    def expire(self):
        self._delta.clean_up(before=self._delta.version)

    def drop(self):
        shutil.rmtree(self._delta.directory)

    def contents(self):
        return files_under(self._delta.directory)

    def _whole(self, data):
        for field in self._delta.open().schema().fields[data.num_columns :]:
            data = data.append_column(field.name, pa.nulls(len(data), pa.string()))
        return data


HOMES = {
    "iceberg": (IcebergWriter, "table"),
    "iceberg-ledger": (IcebergWriter, "ledger"),
    "paimon": (PaimonWriter, "ledger"),
    "delta": (DeltaWriter, "ledger"),
}
