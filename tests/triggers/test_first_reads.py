"""A triggerer's threads all make their first read at once. Older releases of msgspec crashed on that."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from threading import Barrier

from airflow_watermark.store.codec import decode


def test_threads_may_meet_a_stored_shape_for_the_first_time_together():
    text, barrier = json.dumps({f"field_{n}": {"value": 7} for n in range(8)}), Barrier(4)

    def new_shape():
        return make_dataclass(
            "Shape", [(f"field_{n}", make_dataclass("Part", [("value", int)])) for n in range(8)]
        )

    def read(shape):
        barrier.wait()
        return decode(text, shape).field_7.value

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(200):
                assert list(pool.map(read, [new_shape()] * 4)) == [7] * 4
    finally:
        sys.setswitchinterval(usual)
