"""Replays a table's history."""
