"""Sensors that wait for a watermark."""
