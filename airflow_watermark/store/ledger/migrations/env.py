"""Run by Alembic."""

from alembic import context
from alembic.operations import Operations

from airflow_watermark.store.ledger.migrations.views import create_views
from airflow_watermark.store.ledger.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
    with Operations.context(context.get_context()):
        create_views()
