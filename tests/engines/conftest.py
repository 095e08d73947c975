import pytest

from tests.engines.flink import flink_cluster
from tests.engines.jvm import Jvm


@pytest.fixture(scope="module")
def _flink_cluster(tmp_path_factory):
    """For a module, not the session, so that only one JVM is up at a time."""
    with flink_cluster(tmp_path_factory.mktemp("flink")) as cluster:
        yield cluster


@pytest.fixture
def flink(_flink_cluster):
    yield _flink_cluster
    _flink_cluster.reset()


@pytest.fixture(scope="module")
def java_library(tmp_path_factory):
    with Jvm("library", tmp_path_factory.mktemp("library")) as jvm:
        yield jvm
