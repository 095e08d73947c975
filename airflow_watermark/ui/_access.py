"""What the user behind a request may see, as Airflow's auth manager decides it."""

import re
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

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

#: As ``RunKey`` words it.
_RUN = re.compile(r"run \S+ of Dag ([\w.-]*[\w-])")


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


class Sight:
    """What a viewer may see of the tables and Dags that lineage, reasons and history name.

    ``table_ids`` leads from each visible table's identity, and from its id, to its page's id.
    """

    def __init__(
        self, viewer: Viewer, dag_ids: Set[str], hidden_tables: Set[str], table_ids: Mapping[str, str]
    ) -> None:
        self._viewer, self._dag_ids, self.table_ids = viewer, dag_ids, table_ids
        self._hidden_tables, self._hidden_dags = hidden_tables, dag_ids - viewer.dag_ids
        self.conceal = cache(self._conceal)

    def sees_dag(self, dag_id: str) -> bool:
        # Airflow lists no Dag that has been deleted, but can still say who may read it.
        is_deleted = dag_id not in self._dag_ids
        return dag_id in self._viewer.dag_ids or (is_deleted and self._viewer.sees_tasks_of(dag_id))

    def sees_runs_of(self, dag_id: str) -> bool:
        return self.sees_dag(dag_id) and self._viewer.sees_tasks_of(dag_id)

    def actor(self, actor: str) -> str:
        if not (task := re.match(r"task (\S+)\.\S+", actor)):
            return actor
        # A Dag's id and a task's can both have dots.
        names = list(accumulate(task[1].split("."), "{}.{}".format))
        dag_ids = [name for name in names if name in self._dag_ids] or names
        return actor if all(map(self.sees_runs_of, dag_ids)) else "a task that you may not see"

    def _conceal(self, text: str) -> str:
        """The rest of a clause goes with a hidden table's name, as its figures are that table's."""
        text = _RUN.sub(
            lambda run: run[0] if self.sees_runs_of(run[1]) else "a run that you may not see", text
        )
        text = _without(_without(text, self._hidden_tables, "\0"), self._hidden_dags, "(hidden)")
        return re.sub(r"\0.*?(?=; |\Z)", "(a table that you may not see)", text, flags=re.DOTALL)


def _without(text: str, names: Set[str], replacement: str) -> str:
    for name in sorted((name for name in names if name in text), key=len, reverse=True):
        # A Dag that is called "backfill" must not take that word out of every sentence.
        before = r"(?:(?<=Dag )|(?<=['\"]))" if name.isalpha() else r"(?<![\w./-])"
        text = re.sub(rf"{before}{re.escape(name)}(?![\w/-]|\.\w)", replacement, text)
    return text
