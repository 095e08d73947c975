import tempfile
from pathlib import Path

import pytest

from tests.support.postgres import Postgres


@pytest.fixture
def catalog_server():
    """A PostgreSQL apart from Airflow's, so that the catalog can go down alone."""
    with tempfile.TemporaryDirectory(prefix="watermark-catalog-") as folder:
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()
