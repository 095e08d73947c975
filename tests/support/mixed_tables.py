"""Small tables of many shapes, each with the settings that are right for it."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa
import time_machine
from pyiceberg.io.pyarrow import _dataframe_to_data_files

DAY = 86_400
SHAPES = {}


class Row(NamedTuple):
    event: datetime
    ingested: datetime
    shard: int
    #: Its place among its shard's rows, in the order of arrival.
    offset: int
    committed: datetime
    chance: random.Random

    def before(self, low, high):
        return self.event - timedelta(seconds=self.chance.uniform(low, high))

    def created(self, changed):
        return self.before(3600, 400 * DAY) if self.chance.random() < changed else self.event


class Shape(NamedTuple):
    make: object
    #: Any of these is right. With none, the table must be left alone.
    columns: tuple
    also: dict
    stream: dict


def shape(name, make, *columns, stream=None, **also):
    SHAPES[name] = Shape(make, columns, also, stream or {})


def epoch(moment, per_second=1000):
    return int(moment.timestamp() * 1000) * per_second // 1000


def naive(moment, zone="UTC"):
    return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)


def debezium(r):
    row = {"created_at": r.created(0.6), "updated_at": r.event.replace(microsecond=0)}
    return {"after": row, "source": {"ts_ms": epoch(r.event)}, "ts_ms": epoch(r.ingested)}


STALLS, SLOW = {"stall": True}, {"every": 3 * 3600}
shape("plain", lambda r: {"ts": r.event}, "ts")
shape("ingested", lambda r: {"loaded": r.ingested, "at": r.event}, "at", arrival_column="loaded")
shape("nameless", lambda r: {"a": r.ingested, "b": r.event, "c": r.created(1)}, "b", arrival_column="a")
shape("seconds", lambda r: {"t": epoch(r.event, 1)}, "t", event_time_unit="s")
shape("nanos", lambda r: {"m": {"t": epoch(r.event, 10**9)}, "i": r.ingested}, "m.t", event_time_unit="ns")
shape("go_text", lambda r: {"t": f"{r.event:%F %T.%f} +0000 UTC m=+1.5", "i": r.ingested}, "t")
shape("zoneless", lambda r: {"t": naive(r.event)}, "t")
shape(
    "tokyo",
    lambda r: {"t": naive(r.event, "Asia/Tokyo"), "i": r.ingested},
    "t",
    event_time_timezone="Asia/Tokyo",
)
shape("cdc", lambda r: {"created_at": r.created(0.4), "updated_at": r.event}, "updated_at")
shape("debezium", debezium, "source.ts_ms", "after.updated_at")
shape("shards", lambda r: {"ts": r.event, "node": f"n{r.shard}"}, "ts", stream=STALLS, source_column="node")
shape("dt_hr", lambda r: {"dt": f"{r.event:%F}", "hr": r.event.hour}, "dt,hr", stream=SLOW)
shape("dates", lambda r: {"d": r.event.date()}, "d", stream={"every": 8 * 3600}, granularity="1d")
shape("batch", lambda r: {"ts": r.event}, stream={"overwrite": True})
shape("no_time", lambda r: {"born": r.created(1).date()})
shape("float_epoch", lambda r: {"t": r.event.timestamp(), "i": r.ingested}, "t", event_time_unit="s")
#: The rules for event times were worked out on those, and on java_date and session.
TUNED = tuple(SHAPES)

shape("insert_only", lambda r: {"created_at": r.event, "_etl_ts": r.ingested}, "created_at")
shape("misnamed", lambda r: {"event_time": r.ingested, "made": r.event}, "made")
shape("mobile", lambda r: {"client": r.event, "seen": r.ingested}, "client", stream={"tail": 0.15})
shape("rare_updates", lambda r: {"opened": r.created(0.05), "touched": r.event}, "touched")
shape("expiring", lambda r: {"issued": r.event, "until": r.event + timedelta(days=30)}, "issued")
shape("session", lambda r: {"session_start": r.before(0, 1800), "ts": r.event, "i": r.ingested}, "ts")
shape(
    "java_date",
    lambda r: {"when": f"{r.event.astimezone(ZoneInfo('Europe/Paris')):%a %b %d %T %Z %Y}"},
    "when",
)
shape("hour_number", lambda r: {"p": int(f"{r.event:%Y%m%d%H}")}, "p", event_time_format="%Y%m%d%H")
shape(
    "y_m_d_h",
    lambda r: {k: getattr(r.event, k) for k in ("year", "month", "day", "hour")},
    "year,month,day,hour",
)
shape(
    "partitioned", lambda r: {"dt": f"{r.ingested:%F}", "t": epoch(r.event, 10**6)}, "t", event_time_unit="us"
)
shape("local_copy", lambda r: {"local": naive(r.event, "America/Denver"), "utc": r.event}, "utc")
shape("backlog", lambda r: {"t": r.event - timedelta(days=3), "i": r.ingested}, "t")
shape(
    "kafka",
    lambda r: {"k": {"p": r.shard, "ts": r.ingested}, "t": r.event},
    "t",
    stream=STALLS,
    source_column="k.p",
)
shape(
    "day_first",
    lambda r: {"t": f"{r.event:%d/%m/%Y %T}", "i": r.ingested},
    "t",
    event_time_format="%d/%m/%Y %T",
)
shape("text_epoch", lambda r: {"t": str(epoch(r.event)), "i": r.ingested}, "t", event_time_unit="ms")
shape(
    "decimal_epoch",
    lambda r: {"t": Decimal(epoch(r.event)).scaleb(-3), "price": r.chance.uniform(16e8, 19e8)},
    "t",
    event_time_unit="s",
)

# Sources that have not stalled, times of loading, and daily loads.
shape(
    "kafka_calm", lambda r: {"t": r.event, "kafka_partition": r.shard}, "t", source_column="kafka_partition"
)
for name, prefix in {"spark": "", "connect": "_kafka_metadata_", "tableflow": "$$"}.items():
    shape(
        name,
        lambda r, p=prefix: {
            "t": r.event,
            f"{p}topic": "t",
            f"{p}partition": r.shard,
            f"{p}offset": r.offset,
        },
        "t",
        source_column=f"{prefix}partition",
        **{f"kafka_{part}_column": prefix + part for part in ("topic", "partition", "offset")},
    )
shape(
    "redpanda",
    lambda r: {"t": r.event, "redpanda": {"partition": r.shard, "offset": r.offset, "timestamp": r.ingested}},
    "t",
    source_column="redpanda.partition",
    kafka_offset_column="redpanda.offset",
)
shape(
    "not_offsets",
    lambda r: {"t": r.event, "kafka_partition": r.shard, "kafka_offset": r.chance.randrange(10**6)},
    "t",
    source_column="kafka_partition",
)
shape("not_kafka", lambda r: {"t": r.event, "partition": r.chance.randrange(4)}, "t")


def regions(r):
    return {"t": r.event, "region": f"r{r.shard}"}


shape("by_region", regions, "t", stream={"partition": "region"}, source_column="region")
shape("file_each", regions, "t", stream={"files": lambda r: r.shard}, source_column="region")
shape("commit_each", regions, "t", stream={"writers": True}, source_column="region")
shape("shuffled", regions, "t", stream={"files": lambda r: r.chance.randrange(4)})
shape(
    "by_hour",
    lambda r: {"t": r.event, "h": r.event.hour // 6},
    "t",
    stream={"partition": "h", "every": 6 * 3600},
)
shape("loaded_at", lambda r: {"_loaded_at": r.ingested})
shape("load_stamp", lambda r: {"dw_ts": r.committed})
shape("nightly", lambda r: {"ts": r.event}, stream={"every": DAY})
shape("nightly_parts", regions, stream={"every": DAY, "writers": True})


def create(catalog, name, kind, seed, commits=8, rows=120):
    """Every table also has an id, a phone number and a status, none of which is a time or a source."""
    chance, stream = random.Random(f"{seed} {name}"), SHAPES[kind].stream
    every = stream.get("every") or chance.choice([300, 600, 900, 1800])
    delay, shards = chance.choice([2, 20, 90]), chance.randint(3, 6)
    start = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(20 * DAY))
    stalled = chance.randrange(1, commits - 3)
    arrivals = []
    for _ in range(commits * rows):
        shard, arrives = chance.randrange(shards), chance.uniform(0, commits * every)
        lag = chance.expovariate(1 / (6 * 3600 if chance.random() < stream.get("tail", 0) else delay))
        event = start + timedelta(seconds=arrives - lag)
        if stream.get("stall") and shard == 0 and stalled <= arrives / every < stalled + 2:
            arrives = (stalled + 2) * every + 1
        arrivals.append((arrives, event, shard))
    batches, offsets = defaultdict(lambda: defaultdict(list)), defaultdict(count)
    for number, (arrives, event, shard) in enumerate(sorted(arrivals)):
        seconds = (arrives // every + 1) * every + 5 + (shard if stream.get("writers") else 0)
        ingested, committed = start + timedelta(seconds=arrives), start + timedelta(seconds=seconds)
        row = Row(event, ingested, shard, next(offsets[shard]), committed, chance)
        noise = {
            "id": number,
            "phone": chance.randrange(16 * 10**8, 19 * 10**8),
            "status": chance.choice("abc"),
        }
        batches[committed][stream.get("files", lambda r: 0)(row)].append(noise | SHAPES[kind].make(row))
    schema = pa.Table.from_pylist(next(iter(batches[min(batches)].values()))).schema
    with catalog.create_table(name, schema).transaction() as transaction:
        if "partition" in stream:
            transaction.update_spec().add_identity(stream["partition"]).commit()
        for number, (committed, files) in enumerate(sorted(batches.items())):
            data = [pa.Table.from_pylist(file, schema) for file in files.values()]
            with time_machine.travel(committed):
                if stream.get("overwrite") and number:
                    transaction.overwrite(*data)
                    continue
                with transaction.update_snapshot().fast_append() as append:
                    for part in data:
                        for file in _dataframe_to_data_files(transaction.table_metadata, part, append._io):
                            append.append_data_file(file)


def verdict(kind, entry):
    """Of one entry of ``onboard --json``: right, wrong, unsure or failed."""
    wanted = SHAPES[kind]
    settings = {k.removeprefix("watermark.").replace("-", "_"): v for k, v in entry["settings"].items()}
    if entry["outcome"] == "failed":
        return "failed"
    if not settings:
        is_batch = wanted.stream.get("overwrite", False) or wanted.stream.get("every") == DAY
        return "unsure" if wanted.columns or is_batch != (entry["outcome"] == "batch") else "right"
    expected = {"source_column": None, "kafka_offset_column": None, **wanted.also}
    right = settings["event_time_column"] in wanted.columns
    return "right" if right and all(settings.get(k) == v for k, v in expected.items()) else "wrong"
