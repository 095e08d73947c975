"""The wall clock, for everything outside the core."""

import time


def now_millis() -> int:
    return time.time_ns() // 10**6
