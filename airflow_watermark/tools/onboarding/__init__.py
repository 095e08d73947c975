"""Proposes settings from a sample of a table's rows."""
