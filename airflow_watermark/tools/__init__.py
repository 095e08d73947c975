"""Onboarding, and replays of a table's history."""
