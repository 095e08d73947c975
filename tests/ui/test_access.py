import pytest
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager
from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

from airflow_watermark.ui import _access


@pytest.mark.needs_airflow("3.3")
def test_a_teams_record_is_hidden_from_other_teams(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MULTI_TEAM", "true")
    # These three stand in for Airflow's database and its server.
    monkeypatch.setattr(_access.Variable, "get_team_name", {"ours": "sales", "theirs": "payroll"}.get)
    monkeypatch.setattr(SimpleAuthManager, "get_authorized_dag_ids", lambda self, user: set())
    monkeypatch.setattr(_access, "get_auth_manager", SimpleAuthManager)

    viewer = _access.current_viewer(SimpleAuthManagerUser(username="ann", role="op", teams=["sales"]))

    assert [viewer.sees_variable(key) for key in ("ours", "theirs", "global")] == [True, False, True]
