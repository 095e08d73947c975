"""Replays a history through the decision function, to find the settings that suit it."""
