"""The ledger: a SQL database that remembers every table's commits, and is the home of some watermarks."""
