"""The least that each kind of user needs of a ledger on PostgreSQL."""

#: The publisher makes and migrates the tables, so it owns them. A sensor's updates only take locks.
GRANTS = """\
-- Before the first publish or copy, which watermark_publisher must make:
GRANT USAGE, CREATE ON SCHEMA public TO watermark_publisher;

-- After it, and again after each upgrade:
GRANT USAGE ON SCHEMA public TO watermark_sensor, watermark_reader;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO watermark_sensor;
GRANT INSERT, UPDATE, DELETE ON watermark_receipts TO watermark_sensor;
GRANT DELETE ON watermark_lineage TO watermark_sensor;
GRANT UPDATE (id) ON watermark_ledger TO watermark_sensor;
GRANT UPDATE (version) ON watermark_tables TO watermark_sensor;
GRANT SELECT ON watermark_current, watermark_partitions, watermark_events TO watermark_reader;
"""
