"""What the user behind a request may see, as Airflow's auth manager decides it."""

import re
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache

from airflow.configuration import conf

from airflow_watermark.runtime.compat.api_server import (
    DagAccessEntity,
    DagDetails,
    DagModel,
    GetUserDep,
    Variable,
    VariableDetails,
    get_auth_manager,
)


@dataclass(frozen=True)
class Viewer:
    dag_ids: Set[str]
    sees_tasks_of: Callable[[str], bool]
    sees_variable: Callable[[str], bool]


def current_viewer(user: GetUserDep) -> Viewer:
    manager, has_teams = get_auth_manager(), conf.getboolean("core", "multi_team", fallback=False)

    @cache
    def sees_tasks_of(dag_id: str) -> bool:
        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id) if has_teams else None)
        entity = DagAccessEntity.TASK_INSTANCE
        return manager.is_authorized_dag(method="GET", access_entity=entity, details=details, user=user)

    @cache
    def sees_variable(key: str) -> bool:
        # A Variable that a task writes belongs to that task's team.
        details = VariableDetails(key=key, team_name=Variable.get_team_name(key) if has_teams else None)
        return manager.is_authorized_variable(method="GET", details=details, user=user)

    return Viewer(manager.get_authorized_dag_ids(user=user), sees_tasks_of, sees_variable)


def concealer(tables: Set[str], dag_ids: Set[str]) -> Callable[[str], str]:
    """Takes these names out of a text. Reasons name a table's inputs, and people write what they like."""

    @cache
    def conceal(text: str) -> str:
        for name in sorted((name for name in names if name in text), key=len, reverse=True):
            # A Dag that is called "backfill" must not take that word out of every sentence.
            before = r"(?:(?<=Dag )|(?<=['\"]))" if name.isalpha() else r"(?<![\w./-])"
            text = re.sub(rf"{before}{re.escape(name)}(?![\w/-]|\.\w)", "(hidden)", text)
        return text

    names = tables | dag_ids
    return conceal
