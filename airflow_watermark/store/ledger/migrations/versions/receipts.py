"""Receipts, the links from them to outputs, and repairs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "watermark_receipts",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("table_id", sa.Integer()),
        *(
            sa.Column(name, sa.Text(), nullable=False)
            for name in ("dag_id", "run_id", "task_id", "table", "ref")
        ),
        *(sa.Column(name, sa.Text()) for name in ("basis", "partial", "event", "failure")),
        *(sa.Column(name, sa.Float()) for name in ("goal", "tolerance")),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("is_current", "read_stale")),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("map_index", "repairs")),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in (
                *("start_ms", "end_ms", "sequence", "committed_at", "marked_at"),
                *("rows", "revision", "changed_rows", "released_at"),
            )
        ),
        *(sa.Column(name, sa.BigInteger()) for name in ("snapshot_id", "changed_at", "outdated_at")),
        sa.Column("repair_until", sa.BigInteger(), index=True),
        sa.Column("expires_at", sa.BigInteger(), nullable=False, index=True),
        sa.Index("ix_watermark_receipts_range", "table_id", "end_ms"),
        sa.Index("ix_watermark_receipts_run", "dag_id", "run_id"),
    )
    op.create_table(
        "watermark_lineage",
        sa.Column("table_id", sa.Integer(), primary_key=True),
        sa.Column("end_ms", sa.BigInteger(), primary_key=True),
        sa.Column("receipt_id", sa.Text(), primary_key=True, index=True),
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("is_stale", sa.Boolean(), nullable=False),
        sa.Column("repair_until", sa.BigInteger()),
        sa.Index("ix_watermark_lineage_stale", "is_stale", "table_id", "end_ms"),
        sa.Index("ix_watermark_lineage_due", "is_stale", "table_id", "repair_until"),
    )
    op.create_table(
        "watermark_repairs",
        sa.Column("dag_id", sa.Text(), primary_key=True),
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("state", sa.Text(), nullable=False, index=True),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
    )
