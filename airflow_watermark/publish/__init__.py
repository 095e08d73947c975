"""Everything that changes a table's watermark, holds or settings."""
