"""The state of a table and of each partition, and why. It reads no data file."""
