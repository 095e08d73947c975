import pytest
from airflow.sdk.definitions._internal.contextmanager import DagContext


@pytest.fixture
def parsed(monkeypatch):
    """Returns the Dags that the Dag processor would find, by id, since the last call."""
    monkeypatch.setattr(DagContext, "autoregistered_dags", set())
    monkeypatch.setattr(DagContext, "current_autoregister_module_name", "builtins")

    def take():
        dags = {dag.dag_id: dag for dag, _ in DagContext.autoregistered_dags}
        DagContext.autoregistered_dags.clear()
        return dags

    return take
