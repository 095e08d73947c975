"""Settings and state, as they are stored in a table's properties or in the ledger."""
