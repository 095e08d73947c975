"""The auto policy: it learns how late rows come, and waits as long as the goal needs."""
