"""Triggers that wait for a watermark in the triggerer."""
