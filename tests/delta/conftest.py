import pytest

from airflow_watermark.core.model.tables import DeltaLakeTable
from airflow_watermark.formats.delta.adapter import DeltaCatalog


@pytest.fixture
def load(delta):
    """As a new process would."""
    return lambda: DeltaCatalog().load(DeltaLakeTable(delta.path))
