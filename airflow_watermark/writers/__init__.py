"""Optional writers that stamp each commit with its event-time statistics."""
