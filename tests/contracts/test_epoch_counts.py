"""An epoch count is read from a column of any type that can hold one."""

from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.delta import Delta
from tests.support.lake import at
from tests.support.paimon_data import PaimonRows
from tests.support.writers import DeltaWriter, IcebergWriter, PaimonWriter

TYPES = {
    "DOUBLE": (pa.float64(), float),
    "DECIMAL(13, 3)": (pa.decimal128(13, 3), Decimal),
    "STRING": (pa.string(), str),
}


def iceberg(request, data, type_name):
    request.getfixturevalue("lake").catalog.create_table("lake.orders", data.schema).append(data)
    return IcebergWriter.hook(), "lake.orders"


def delta(request, data, type_name):
    table = Delta(request.getfixturevalue("tmp_path") / "orders").create(data.schema)
    table.append(data)
    return DeltaWriter.hook(), table.path


def paimon(request, data, type_name):
    table = PaimonRows(request.getfixturevalue("paimon"))
    table.replace({"ts": type_name})
    table.append(data, statistics=False)
    return PaimonWriter.hook(), table.name


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("write", [iceberg, delta, paimon])
def test_the_last_millisecond_of_an_hour_stays_in_it(write, type_name, request, ledger_file):
    kind, parse = TYPES[type_name]
    second = int(at("11:00").timestamp()) - 1
    data = pa.table({"ts": pa.array([parse(f"{second}.999"), None, parse(f"{second + 60}.000")], kind)})
    hook, name = write(request, data, type_name)
    settings = {"event_time_column": "ts", "event_time_unit": "s", "window_commits": 1}
    assert hook.publish_watermark(name, settings=settings).watermark.time == at("10:00")
