"""Measurements, run through make; see docs/benchmarks.md."""
