"""Measurements, run through make; see docs/accuracy.md."""
