"""`@pytest.mark.needs_airflow("3.2")` leaves a test out on an older Airflow, which lacks its feature."""

from importlib.metadata import version

from packaging.version import Version

AIRFLOW = Version(version("apache-airflow-core"))


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_airflow(version): deselected on an older Airflow")


def pytest_collection_modifyitems(config, items):
    def too_new(item):
        return any(Version(mark.args[0]) > AIRFLOW for mark in item.iter_markers("needs_airflow"))

    config.hook.pytest_deselected(items=[item for item in items if too_new(item)])
    items[:] = [item for item in items if not too_new(item)]
