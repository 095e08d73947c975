"""Operators that publish, propagate and check watermarks."""
