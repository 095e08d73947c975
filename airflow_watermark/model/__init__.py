"""Values and pure rules: times, commits, holds and results. No I/O, and the clock is an argument."""
