"""A small client for Airflow's REST API."""

from datetime import datetime
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import requests

_PAGE = 100


class AirflowApi:
    def __init__(self, url: str, username: str, password: str) -> None:
        self.url = url
        self.session = requests.Session()
        self.session.trust_env = False  # A proxy cannot reach our loopback.
        # Uvicorn may close an idle connection just as it is reused.
        self.session.headers["Connection"] = "close"
        login = {"username": username, "password": password}
        self.token: str = self._send("POST", "/auth/token", json=login)["access_token"]
        self.session.headers["Authorization"] = f"Bearer {self.token}"

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Call `/api/v2/<path>` and return its JSON, or None when a GET finds nothing."""
        return self._send(method, f"/api/v2/{path}", **options)

    def items(self, path: str, key: str, **params: Any) -> list[dict[str, Any]]:
        """Every page of a collection."""
        items: list[dict[str, Any]] = []
        while True:
            page = self.request("GET", path, params={**params, "limit": _PAGE, "offset": len(items)})
            found = page[key] if page else []
            items += found
            if len(found) < _PAGE:
                return items

    def pause(self, dag_id: str, paused: bool = True) -> None:
        self.request("PATCH", f"dags/{dag_id}", json={"is_paused": paused})

    def unpause(self, dag_id: str) -> None:
        self.pause(dag_id, False)

    def trigger(self, dag_id: str, logical_date: datetime | None = None, **body: Any) -> str:
        """Start a run and return its id. `body` takes the API's other fields, such as `conf`."""
        date = logical_date.isoformat() if logical_date else None
        body = {"dag_run_id": f"manual__{uuid4().hex[:12]}", "logical_date": date, **body}
        return str(self.request("POST", f"dags/{dag_id}/dagRuns", json=body)["dag_run_id"])

    def runs(self, dag_id: str) -> list[dict[str, Any]]:
        """In the order of their creation."""
        return self.items(f"dags/{dag_id}/dagRuns", "dag_runs", order_by="id")

    def run_state(self, dag_id: str, run_id: str) -> str:
        return str(self.request("GET", _run(dag_id, run_id))["state"])

    def tasks(self, dag_id: str, run_id: str = "~") -> list[dict[str, Any]]:
        """Task instances of one run, or of all."""
        return self.items(f"{_run(dag_id, run_id)}/taskInstances", "task_instances", order_by="id")

    def task_states(self, dag_id: str, run_id: str) -> dict[str, str | None]:
        return {task["task_id"]: task["state"] for task in self.tasks(dag_id, run_id)}

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str = "return_value") -> Any:
        path = f"{_run(dag_id, run_id)}/taskInstances/{task_id}/xcomEntries/{key}"
        entry = self.request("GET", path, params={"stringify": False})
        return entry["value"] if entry else None

    def _send(self, method: str, path: str, **options: Any) -> Any:
        response = self.session.request(method, self.url + path, timeout=120, **options)
        if method == "GET" and response.status_code == 404:
            return None
        if not response.ok:
            raise requests.HTTPError(
                f"{method} {path} gave {response.status_code}: {response.text}", response=response
            )
        return response.json() if response.content else None


def _run(dag_id: str, run_id: str) -> str:
    return f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"
