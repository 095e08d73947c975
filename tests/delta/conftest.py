import pytest

from airflow_watermark.formats.delta.adapter import DeltaCatalog
from airflow_watermark.model.tables import DeltaLakeTable


@pytest.fixture
def load(delta):
    """As a new process would."""
    return lambda: DeltaCatalog().load(DeltaLakeTable(delta.path))
