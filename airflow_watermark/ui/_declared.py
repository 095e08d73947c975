"""The tables that serialized tasks and stored triggers name. It runs none of a Dag's code."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.tables import DESCRIPTIONS, TableRef, named, ref_from_dict
from airflow_watermark.runtime.link import Role

#: Stands for an argument that only a run can tell.
_UNKNOWN = "{{ }}"


@dataclass(frozen=True, slots=True)
class DeclaredTask:
    """What a Dag's code says of one task."""

    role: Role
    #: Those that are written out in full.
    refs: tuple[TableRef, ...]
    #: Whether a run may name others: through a template, a mapping or a namespace.
    open_ended: bool
    #: None when a run may choose the connection.
    connections: frozenset[str | None] | None

    def may_use(self, ref: TableRef) -> bool:
        if ref.conn_id is None:  # Its name is then any path or URL.
            return ref.polled in self.refs
        return self.connections is None or ref.conn_id in self.connections


def declared_tasks(serialized: Mapping[str, Any]) -> dict[str, DeclaredTask]:
    """This package's tasks in a serialized Dag, by id."""
    ours = ((_plain(task), role) for task in serialized["dag"].get("tasks", ()) if (role := _role(task)))
    return {task["task_id"]: _declared(task, role) for task, role in ours}


def trigger_refs(kwargs: Mapping[str, Any]) -> list[TableRef]:
    return [ref for ref in _named(kwargs, _kind_of(kwargs)) if ref]


def stored_refs(tables: object) -> list[TableRef]:
    """Refs from dicts that were read from the database, without any that are malformed."""
    found = (_ref(entry) for entry in tables) if isinstance(tables, list) else ()
    return [ref for ref in found if ref]


def _role(task: Mapping[str, Any]) -> Role | None:
    links = task.get("__var", task).get("_operator_extra_links")
    keys = links.values() if isinstance(links, dict) else ()
    return next((role for role in Role if role.link_key in keys), None)


def _plain(value: Any) -> Any:
    """Without the wrappers in which Airflow notes each value's type."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "__var" in value:
        plain = value.get("__type") in ("dict", "operator", "tuple", "set")
        return _plain(value["__var"]) if plain else _UNKNOWN
    return {key: _plain(item) for key, item in value.items()}


def _declared(task: Mapping[str, Any], role: Role) -> DeclaredTask:
    templated = task.get("template_fields", ())
    arguments = {**task, **task.get("partial_kwargs", {})}
    if expansion := task.get("expand_input"):
        mapped = expansion.get("value")
        for key in mapped if isinstance(mapped, dict) else set(templated) - arguments.keys():
            listed = key == "table" and isinstance(mapped, dict) and isinstance(mapped[key], list)
            arguments[key] = mapped[key] if listed else _UNKNOWN
    kind = _kind_of(templated)
    found = list(_named(arguments, kind))
    refs = tuple(dict.fromkeys(ref.polled for ref in found if ref))
    open_ended = not found or None in found
    connections: frozenset[str | None] | None = frozenset(ref.conn_id for ref in refs)
    if open_ended:
        argument = f"{kind.format}_conn_id"
        conn_id = arguments.get(argument) or kind("").conn_id
        fixed = argument in templated and (conn_id is None or _literal(conn_id))
        connections = frozenset([conn_id]) if fixed else None
    return DeclaredTask(role, refs, open_ended, connections)


def _kind_of(arguments: Collection[str]) -> type[TableRef]:
    """What a plain name stands for, told by the argument that names its connection."""
    kinds = (kind for name, kind in DESCRIPTIONS.items() if f"{name}_conn_id" in arguments)
    return next(kinds, DESCRIPTIONS["iceberg"])


def _named(arguments: Mapping[str, Any], kind: type[TableRef]) -> Iterator[TableRef | None]:
    """None for each table that cannot be told from the arguments."""
    given = {**arguments, "conn_id": arguments.get(f"{kind.format}_conn_id")}
    options = {f.name: given[f.name] for f in fields(kind) if given.get(f.name) is not None}
    tables = arguments.get("tables") or arguments.get("table") or []
    if isinstance(tables, str) and tables.startswith(("[", "{")):
        try:
            tables = json.loads(tables)
        except ValueError:
            tables = _UNKNOWN
    for table in tables if isinstance(tables, list) else [tables]:
        entry = table if isinstance(table, dict) else {**options, "format": kind.format, "table": table}
        yield _ref(entry)


def _ref(entry: Any) -> TableRef | None:
    if not isinstance(entry, dict):
        return None
    if not all(value is None or isinstance(value, bool) or _literal(value) for value in entry.values()):
        return None
    try:
        ref = ref_from_dict(entry)
        needs_connection = ref.conn_id is not None or type(ref)("").conn_id is not None
        return None if needs_connection and not _literal(ref.conn_id) else named(ref, ref.table)
    except WatermarkError:
        return None


def _literal(value: object) -> bool:
    # Airflow cuts a long argument short, and says so in its place.
    return isinstance(value, str) and not any(mark in value for mark in ("{{", "{%", "Truncated. "))
