"""The ledger's tables. A change here needs a revision in ``migrations/versions``. Times are epoch ms."""

from sqlalchemy import BigInteger, Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text

#: The newest revision, and Alembic's table of the one in force.
REVISION = "0005"
VERSION_TABLE = "watermark_schema"

metadata = MetaData()

ledger = Table("watermark_ledger", metadata, Column("id", Text, primary_key=True))

#: Settings and state, for the tables whose home is here.
homes = Table(
    "watermark_homes",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("token", Text, nullable=False),
    Column("properties", Text, nullable=False),
)

tables = Table(
    "watermark_tables",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("identity", Text, nullable=False, unique=True),
    Column("version", BigInteger, nullable=False),
    Column("memory", Text, nullable=False),
    Column("format", Text, nullable=False),
    Column("name", Text, nullable=False, index=True),
    Column("ref", Text, nullable=False),
    Column("location", Text, nullable=False),
    Column("home", Text, nullable=False),
    Column("watermark", BigInteger),
    Column("snapshot_id", BigInteger),
    Column("published_at", BigInteger),
    Column("state", Text, nullable=False),
    # It was dropped, or another table has been published under its name since.
    Column("replaced", Boolean, nullable=False),
    Column("basis", Text),
)

commits = Table(
    "watermark_commits",
    metadata,
    Column("table_id", Integer, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("committed_at", BigInteger, primary_key=True),
    Column("commit_id", BigInteger, primary_key=True),
    Column("mark", Text, primary_key=True),
    Column("seen_at", BigInteger, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

partitions = Table(
    "watermark_partition_counts",
    metadata,
    Column("table_id", Integer, primary_key=True),
    Column("start_ms", BigInteger, primary_key=True),
    Column("end_ms", BigInteger, nullable=False),
    Column("appended_rows", BigInteger, nullable=False),
    Column("late_rows", BigInteger, nullable=False),
    Column("changed_rows", BigInteger, nullable=False),
    Column("maybe_late_rows", BigInteger, nullable=False),
    Column("exact", Boolean, nullable=False),
    Column("gap", Boolean, nullable=False),
    Column("released_at", BigInteger),
    Column("goal", Float),
    Column("basis", Text),
    Column("revision", Integer, nullable=False, server_default="0"),
    Column("backfilled_rows", BigInteger, nullable=False, server_default="0"),
    Column("backfilled_changes", BigInteger, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

documents = Table(
    "watermark_documents",
    metadata,
    Column("table_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

overrides = Table(
    "watermark_overrides",
    metadata,
    Column("table_id", Integer, primary_key=True),
    Column("start_ms", BigInteger, primary_key=True),
    Column("end_ms", BigInteger, nullable=False),
    Column("state", Text, primary_key=True),
)

#: Each table's last publish. The key is its identity, or its description's id if it could not be loaded.
records = Table(
    "watermark_records",
    metadata,
    Column("key", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("content", Text, nullable=False),
)

#: When a publisher last looked at it. Apart from its record, so that an idle run writes little.
checks = Table(
    "watermark_checks",
    metadata,
    Column("key", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("stale_after", BigInteger, nullable=False),
)

#: Who did what to each table. After the id, in the order of ``Event``'s fields.
events = Table(
    "watermark_event_log",
    metadata,
    Column("id", Text, primary_key=True),
    Column("identity", Text, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("at", BigInteger, nullable=False, index=True),
    Column("action", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("start_ms", BigInteger),
    Column("end_ms", BigInteger),
    Column("dag_id", Text),
    Column("run_id", Text),
    Column("detail", Text, nullable=False),
    Column("reason", Text, nullable=False),
)

#: The fields of ``Receipt``. A table whose writer keeps its watermark has no ``table_id``.
receipts = Table(
    "watermark_receipts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("table_id", Integer),
    *(Column(name, Text, nullable=False) for name in ("dag_id", "run_id", "task_id", "table", "ref")),
    *(Column(name, Text) for name in ("basis", "partial", "event", "failure")),
    *(Column(name, Float) for name in ("goal", "tolerance")),
    *(Column(name, Boolean, nullable=False) for name in ("is_current", "read_stale")),
    *(Column(name, Integer, nullable=False) for name in ("map_index", "repairs")),
    *(
        Column(name, BigInteger, nullable=False)
        for name in (
            *("start_ms", "end_ms", "sequence", "committed_at", "marked_at"),
            *("rows", "revision", "changed_rows", "released_at"),
        )
    ),
    *(Column(name, BigInteger) for name in ("snapshot_id", "changed_at", "outdated_at")),
    Column("repair_until", BigInteger, index=True),
    Column("expires_at", BigInteger, nullable=False, index=True),
    Index("ix_watermark_receipts_range", "table_id", "end_ms"),
    Index("ix_watermark_receipts_run", "dag_id", "run_id"),
)

#: Which receipts each range of an output was built from.
lineage = Table(
    "watermark_lineage",
    metadata,
    Column("table_id", Integer, primary_key=True),
    Column("end_ms", BigInteger, primary_key=True),
    Column("receipt_id", Text, primary_key=True, index=True),
    Column("start_ms", BigInteger, nullable=False),
    Column("is_stale", Boolean, nullable=False),
    # Its receipt's, so that a poll need not look at the links that stay stale for good.
    Column("repair_until", BigInteger),
    Index("ix_watermark_lineage_stale", "is_stale", "table_id", "end_ms"),
    Index("ix_watermark_lineage_due", "is_stale", "table_id", "repair_until"),
)

repairs = Table(
    "watermark_repairs",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("run_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("state", Text, nullable=False, index=True),
    Column("at", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
)
