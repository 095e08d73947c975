"""`simulate` with the time at which each row reached Kafka."""

import pyarrow as pa
import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.simulation import simulate
from tests.support import streams
from tests.support.kafka_streams import released_behind_kafka
from tests.support.streams import MONDAY, Scorer

INCIDENT = MONDAY + 4 * HOUR + 20 * MINUTE


def test_auto_releases_no_hour_whose_rows_are_still_in_kafka():
    calm = streams.calm(1, days=0.7, per_minute=6)
    stream = streams.one_shard_skips(calm, INCIDENT)
    scorer = Scorer(stream, MONDAY + 3 * HOUR, MONDAY + 10 * HOUR)
    released = released_behind_kafka(stream, calm.arrival, scorer, {"completeness": "99.9%"})
    assert scorer.lacked(released).max() == 0
    # The skip of 04:20 to 06:20 is loaded by 11:40, and holds only its own hours.
    assert list(released > MONDAY + 11 * HOUR) == [False, True, True, True, False, False, False]
    assert released.max() <= MONDAY + 12 * HOUR


def test_hours_that_were_drained_before_an_outage_and_a_quiet_night_pass_at_once():
    calm = streams.calm(1, days=1, per_minute=2)
    calm = calm[(calm.arrival < MONDAY + 5 * HOUR) | (calm.arrival > MONDAY + 20 * HOUR)]
    stream = calm.stalled(MONDAY + 6 * HOUR, 16 * HOUR)
    scorer = Scorer(stream, MONDAY, MONDAY + 22 * HOUR)
    waits = (
        released_behind_kafka(stream, calm.arrival, scorer, {"policy": "kafka", "delay": "10min"})
        - scorer.ends
    )
    assert set(waits[:19]) == {10 * MINUTE} and waits[20] > HOUR


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "needs one column named 'kafka_time'"),
        ({"kafka_time": [None]}, "is null"),
        ({"kafka_time": [MONDAY + 1]}, "after arrival_time"),
    ],
)
def test_a_kafka_time_that_cannot_be(columns, message):
    columns = {"event_time": [MONDAY], "arrival_time": [MONDAY], **columns}
    rows = pa.table({name: pa.array(values, pa.timestamp("ms", "UTC")) for name, values in columns.items()})
    with pytest.raises(ConfigurationError, match=message):
        simulate(rows, settings={"policy": "kafka"})
