import pytest

from tests.support.kafka import COLUMNS, MockCluster, Topic, connection, sink_of


@pytest.fixture(scope="session")
def cluster():
    return MockCluster()


@pytest.fixture(autouse=True)
def kafka_connection(cluster, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", connection(cluster.servers))


@pytest.fixture
def topic(cluster):
    return Topic(cluster)


@pytest.fixture
def fed(use, topic):
    """Makes a table under `policy=kafka`, whose `write` commits rows at a time."""

    def make(home="iceberg", **settings):
        table = use(home)
        sink = sink_of(table.writer)

        def write(rows, now=None, **more):
            table.wait(now)
            return sink(rows, **more)

        table.write = write
        settings = {"policy": "kafka", "kafka_topic": topic.name, **COLUMNS, **settings}
        return table.set(event_time_column="ts", **{k: v for k, v in settings.items() if v is not None})

    return make
