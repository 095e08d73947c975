"""Publishers' records, and each partition's state, basis and revision."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("watermark_tables", sa.Column("basis", sa.Text()))
    op.add_column("watermark_partition_counts", sa.Column("basis", sa.Text()))
    op.add_column(
        "watermark_partition_counts", sa.Column("revision", sa.Integer(), nullable=False, server_default="0")
    )
    op.create_table(
        "watermark_overrides",
        sa.Column("table_id", sa.Integer(), primary_key=True),
        sa.Column("start_ms", sa.BigInteger(), primary_key=True),
        sa.Column("end_ms", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), primary_key=True),
    )
    op.create_table(
        "watermark_records",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, index=True),
        sa.Column("content", sa.Text(), nullable=False),
    )
    op.create_table(
        "watermark_checks",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("stale_after", sa.BigInteger(), nullable=False),
    )
