"""The real stream on which accuracy is measured."""

import numpy as np

from airflow_watermark.model.times import DAY, to_millis
from demo.flights import load_flights
from tests.support.streams import Stream


def first_flights(days: int) -> Stream:
    event, arrival = np.array([[to_millis(time) for time in flight[:2]] for flight in load_flights()]).T
    return Stream(event, arrival, np.zeros_like(event))[event < event.min() + days * DAY]
