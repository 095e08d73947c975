"""The SQL views. Their names and columns are public: a release may add columns at the end, and no more."""

from alembic import op


def create_views() -> None:
    """In place of any that exist. On PostgreSQL they keep their grants, and users' views on them."""
    is_sqlite = op.get_bind().dialect.name == "sqlite"

    def time(millis: str) -> str:
        return f"datetime({millis} / 1000, 'unixepoch')" if is_sqlite else f"to_timestamp({millis} / 1000)"

    def stored(key: str) -> str:
        if is_sqlite:
            return f"""json_extract(h.properties, '$."watermark.{key}"')"""
        # PostgreSQL refuses JSON with a NUL in any value, which would break the view for every table.
        return rf"(replace(h.properties, E'\\u0000', E'\\u0020')::json ->> 'watermark.{key}')"

    def stored_time(key: str) -> str:
        text = stored(key)
        return f"datetime({text})" if is_sqlite else f"date_trunc('second', {text}::timestamptz)"

    rolled_back = f"{stored('state.rolled-back')} = {stored('snapshot-id')}"

    def current(in_home: str, in_listing: str) -> str:
        """A home is changed first, and its table's listing only afterwards, if the process lives."""
        return (
            f"CASE WHEN h.identity IS NULL THEN {in_listing} WHEN {rolled_back} THEN NULL ELSE {in_home} END"
        )

    watermark = current(stored_time("finalized-through"), time("t.watermark"))
    snapshot_id = current(f"CAST({stored('snapshot-id')} AS BIGINT)", "t.snapshot_id")
    listed_at = f"CASE WHEN t.watermark IS NOT NULL THEN {time('t.published_at')} END"
    # A ledger that a copy has closed would not show a hold that began since.
    in_use = "NOT t.replaced AND (SELECT substr(id, 1, 7) FROM watermark_ledger) <> 'closed '"
    tables = "watermark_tables t LEFT JOIN watermark_homes h ON h.identity = t.identity"
    for view in ("watermark_current", "watermark_partitions", "watermark_events") if is_sqlite else ():
        op.execute(f"DROP VIEW IF EXISTS {view}")
    create = "CREATE VIEW" if is_sqlite else "CREATE OR REPLACE VIEW"
    op.execute(f"""
        {create} watermark_current AS
        SELECT t.name AS table_name, t.format, t.location, t.identity AS table_id,
            {watermark} AS watermark,
            {snapshot_id} AS snapshot_id,
            {current(stored_time("published-at"), listed_at)} AS published_at,
            t.state
        FROM {tables}
        WHERE {in_use}
    """)
    overriding = "FROM watermark_overrides o WHERE o.table_id = t.id"
    # The words are in the alphabet as they are in rank.
    held = f"""(
        SELECT MIN(o.state) {overriding}
        AND o.state <> 'ready' AND o.start_ms < p.end_ms AND p.start_ms < o.end_ms
    )"""
    by_hand = f"""EXISTS (
        SELECT 1 {overriding} AND o.state = 'ready' AND o.start_ms <= p.start_ms AND p.end_ms <= o.end_ms
    )"""
    passed = f"{time('p.end_ms')} <= {watermark} OR {by_hand}"
    stale = """l.is_stale = TRUE AND l.table_id = t.id AND l.start_ms < p.end_ms AND p.start_ms < l.end_ms"""
    released = (
        f"CASE WHEN EXISTS (SELECT 1 FROM watermark_lineage l WHERE {stale}) THEN 'stale' ELSE 'ready' END"
    )
    state = f"""CASE WHEN {rolled_back} THEN 'held'
        ELSE COALESCE({held}, CASE WHEN {passed} THEN {released} ELSE 'open' END) END"""
    op.execute(f"""
        {create} watermark_partitions AS
        SELECT t.name AS table_name, t.format, t.location, t.identity AS table_id,
            {time("p.start_ms")} AS partition_start,
            {time("p.end_ms")} AS partition_end,
            {state} = 'ready' AS is_final,
            {time("p.released_at")} AS released_at,
            p.appended_rows + p.backfilled_rows AS appended_rows, p.late_rows,
            p.changed_rows + p.backfilled_changes AS changed_rows, p.maybe_late_rows,
            p.exact AS is_exact, p.gap AS has_gap, p.goal,
            {state} AS state,
            CASE WHEN {state} IN ('ready', 'stale') THEN COALESCE(p.basis, t.basis) END AS basis,
            p.revision
        FROM {tables} JOIN watermark_partition_counts p ON p.table_id = t.id
        WHERE {in_use}
    """)
    op.execute(f"""
        {create} watermark_events AS
        SELECT e.name AS table_name, e.identity AS table_id, {time("e.at")} AS happened_at,
            e.action, e.actor, {time("e.start_ms")} AS range_start, {time("e.end_ms")} AS range_end,
            e.dag_id, e.run_id, e.detail, e.reason
        FROM watermark_event_log e
    """)
