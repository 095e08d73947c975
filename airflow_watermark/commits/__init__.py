"""Reads a table's commits, and sums up their event times."""
