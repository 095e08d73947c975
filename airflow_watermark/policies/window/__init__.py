"""The policies that decide from a window of the newest commits."""
