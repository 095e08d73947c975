"""What Airflow's own database says about tables: who publishes them, and who waits."""

import json
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import and_, func, or_, select
from sqlalchemy.orm import Session

from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import parse_instant, to_millis
from airflow_watermark.runtime.compat.api_server import (
    DagModel,
    DagVersion,
    SerializedDagModel,
    TaskInstance,
    Trigger,
    XComModel,
    create_session,
)
from airflow_watermark.runtime.link import Role
from airflow_watermark.runtime.records import why_stopped
from airflow_watermark.sensors._base import WAITING_KEY
from airflow_watermark.status.terms import Terms
from airflow_watermark.ui._declared import DeclaredTask, declared_tasks, stored_refs, trigger_refs

log = logging.getLogger(__name__)

#: Seconds for which every viewer shares one look at the database.
_REUSE_FOR = 3.0
_WAITING = ("deferred", "up_for_reschedule", "running")
#: A task that has begun to wait passes through these between two looks at its table.
_BETWEEN = ("scheduled", "queued", "up_for_retry")
#: How far back finished sensors are asked which table their template named.
_PAST, _MOST_PAST = timedelta(days=7), 1000
_OUR_TRIGGERS = Trigger.classpath.startswith("airflow_watermark.", autoescape=True)


class Use(NamedTuple):
    role: Role
    dag_id: str
    task_id: str | None


@dataclass(frozen=True, slots=True)
class Waiter:
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    state: str
    since: int | None
    target: int | None
    #: The table as the task names it, if it has a tag or snapshot to look up once the watermark has passed.
    pin: TableRef | None = None
    #: Where its partition begins, if it has said.
    start: int | None = None
    terms: Terms = Terms()  # noqa: RUF009


@dataclass
class Inventory:
    uses: dict[TableRef, set[Use]] = field(default_factory=lambda: defaultdict(set))
    waiters: dict[TableRef, list[Waiter]] = field(default_factory=lambda: defaultdict(list))
    #: The tasks for which only a run can tell all their tables.
    open_ended: set[Use] = field(default_factory=set)
    dag_ids: set[str] = field(default_factory=set)
    #: Why each Dag that will not run again will not.
    stopped_dags: dict[str, str] = field(default_factory=dict)


class InventoryCache:
    """Call it for the current inventory. Dags are parsed again only when they change."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inventory = Inventory()
        self._expires = 0.0
        self._dags: dict[tuple[Any, str], dict[str, DeclaredTask]] = {}

    def __call__(self) -> Inventory:
        with self._lock:
            if time.monotonic() >= self._expires:
                with create_session() as session:
                    self._inventory = self._load(session)
                self._expires = time.monotonic() + _REUSE_FOR
            return self._inventory

    def _load(self, session: Session) -> Inventory:
        dags = session.execute(select(DagModel.dag_id, DagModel.is_paused, DagModel.is_stale)).all()
        stopped = {dag.dag_id: why for dag in dags if (why := why_stopped(dag))}
        inventory = Inventory(dag_ids={dag.dag_id for dag in dags}, stopped_dags=stopped)
        live = {dag.dag_id for dag in dags if not dag.is_stale}
        latest, waiting = _latest_versions(session), _waiting(session)
        latest = {dag_id: version for dag_id, version in latest.items() if dag_id in live}
        versions = self._load_dags(session, {*latest.values(), *(row.dag_version_id for row in waiting)})
        tasks = {
            (dag_id, task_id): task
            for dag_id, version in latest.items()
            for task_id, task in versions.get(version, {}).items()
        }
        triggers = {trigger.id: trigger for trigger in session.scalars(select(Trigger).where(_OUR_TRIGGERS))}

        for (dag_id, task_id), task in tasks.items():
            if task.open_ended:
                inventory.open_ended.add(Use(task.role, dag_id, task_id))
            for ref in task.refs:
                inventory.uses[ref].add(Use(task.role, dag_id, task_id))
        for row in waiting:
            declared = versions.get(row.dag_version_id, {}).get(row.task_id)
            refs, said = _awaited(row, declared, triggers.pop(row.trigger_id, None))
            since = to_millis(row.start_date) if row.start_date else None
            target, start = _time(said, "target_time"), _time(said, "partition_start")
            task_instance = (row.dag_id, row.task_id, row.run_id, row.map_index, row.state)
            waiter = Waiter(*task_instance, since, target, start=start, terms=_terms(said))
            for ref, named in {named.polled: named for named in refs}.items():
                inventory.waiters[ref].append(replace(waiter, pin=named) if named.needs_pin else waiter)
                inventory.uses[ref].add(Use(Role.WAITS, row.dag_id, row.task_id))
        for ref, use in (*_past_waits(session, tasks), *_watchers(list(triggers.values()))):
            inventory.uses[ref].add(use)
        return inventory

    def _load_dags(self, session: Session, wanted: set[Any]) -> dict[Any, dict[str, DeclaredTask]]:
        model, known, self._dags = SerializedDagModel, self._dags, {}
        for chunk in _chunks([version for version in wanted if version]):
            hashes = select(model.dag_version_id, model.dag_hash).where(model.dag_version_id.in_(chunk))
            keys = [(version, dag_hash) for version, dag_hash in session.execute(hashes)]
            self._dags |= {key: known[key] for key in keys if key in known}
            if changed := [key[0] for key in keys if key not in known]:
                for dag in session.scalars(select(model).where(model.dag_version_id.in_(changed))):
                    self._dags[dag.dag_version_id, dag.dag_hash] = _tasks_of(dag)
        return {version: tasks for (version, _), tasks in self._dags.items()}


def _tasks_of(dag: SerializedDagModel) -> dict[str, DeclaredTask]:
    try:
        return declared_tasks(_decoded(dag.data))
    except (AttributeError, KeyError, TypeError):
        log.exception("Could not look for watermark tasks in Dag %r.", dag.dag_id)
        return {}


def _chunks(items: Sequence[Any], size: int = 200) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _latest_versions(session: Session) -> dict[str, Any]:
    newest = (
        select(DagVersion.dag_id, func.max(DagVersion.version_number).label("number"))
        .group_by(DagVersion.dag_id)
        .subquery()
    )
    same = and_(DagVersion.dag_id == newest.c.dag_id, DagVersion.version_number == newest.c.number)
    query = select(DagVersion.dag_id, DagVersion.id).join(newest, same)
    return {row.dag_id: row.id for row in session.execute(query)}


def _waiting(session: Session) -> Sequence[Any]:
    task, keys = TaskInstance, ("dag_id", "task_id", "run_id", "map_index")
    own = [getattr(XComModel, key) == getattr(task, key) for key in keys]
    columns = [getattr(task, key) for key in (*keys, "state", "start_date", "trigger_id", "dag_version_id")]
    return session.execute(
        select(*columns, XComModel.value)
        .select_from(task)
        .outerjoin(XComModel, and_(XComModel.key == WAITING_KEY, *own))
        .where(or_(task.state.in_(_WAITING), and_(task.state.in_(_BETWEEN), XComModel.key.is_not(None))))
    ).all()


def _awaited(
    row: Any, task: DeclaredTask | None, trigger: Trigger | None
) -> tuple[list[TableRef], Mapping[str, Any]]:
    """The tables that a live task waits on, and what it has said of its target."""
    if trigger is not None:
        kwargs = _kwargs(trigger)
        return trigger_refs(kwargs), kwargs
    if task is None or task.role is not Role.WAITS:
        return [], {}
    said = _decoded(row.value)
    # A custom XCom backend leaves only an address in the database.
    return _said_refs(said, task) or ([] if task.open_ended else list(task.refs)), said


def _said_refs(said: Mapping[str, Any], task: DeclaredTask) -> list[TableRef]:
    # Users can write XComs through the API, so one may not name a connection that the Dag does not.
    return [ref for ref in stored_refs(said.get("tables")) if task.may_use(ref)]


def _past_waits(
    session: Session, tasks: Mapping[tuple[str, str], DeclaredTask]
) -> Iterator[tuple[TableRef, Use]]:
    """What sensors waited on lately, where only a run can tell."""
    vague = {key: task for key, task in tasks.items() if task.role is Role.WAITS and task.open_ended}
    if not vague:
        return
    query = (
        select(XComModel.dag_id, XComModel.task_id, XComModel.value, XComModel.timestamp)
        .where(XComModel.key == WAITING_KEY, XComModel.dag_id.in_({dag_id for dag_id, _ in vague}))
        .order_by(XComModel.dag_run_id.desc())
        .limit(_MOST_PAST)
    )
    for dag_id, task_id, value, at in session.execute(query):
        if (task := vague.get((dag_id, task_id))) and datetime.now(UTC) - at < _PAST:
            for ref in _said_refs(_decoded(value), task):
                yield ref.polled, Use(Role.WAITS, dag_id, task_id)


def _watchers(triggers: Sequence[Trigger]) -> Iterator[tuple[TableRef, Use]]:
    for trigger in triggers:
        dag_ids = {reference.dag_id for asset in trigger.assets for reference in asset.scheduled_dags}
        for ref in trigger_refs(_kwargs(trigger)) if dag_ids else ():
            yield from ((ref.polled, Use(Role.WATCHES, dag_id, None)) for dag_id in dag_ids)


def _kwargs(trigger: Trigger) -> Mapping[str, Any]:
    try:
        return dict(trigger.kwargs)
    except Exception as error:
        log.warning("Could not read the arguments of trigger %s: %s", trigger.id, type(error).__name__)
        return {}


def _decoded(value: object) -> Mapping[str, Any]:
    """Some Airflow releases store JSON text within the JSON column, and some encode it twice."""
    try:
        while isinstance(value, str):
            value = json.loads(value)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _time(arguments: Mapping[str, Any], key: str) -> int | None:
    try:
        return parse_instant(arguments.get(key))
    except ValueError:
        return None


def _terms(arguments: Mapping[str, Any]) -> Terms:
    try:
        return Terms.parse(deadline=arguments.get("deadline"), completeness=arguments.get("completeness"))
    except ValueError:
        return Terms()
