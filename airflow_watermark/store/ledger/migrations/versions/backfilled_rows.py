"""The rows that backfills put in each partition."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("backfilled_rows", "backfilled_changes"):
        op.add_column(
            "watermark_partition_counts", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
        )
