"""Airflow Variables, from a task or trigger, or from a process that has the database.

Airflow's own calls would report a failed request as a missing Variable. These raise ``UnavailableError``.
"""

import json
from collections.abc import Mapping
from typing import Any

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.tables import TableRef, table_key
from airflow_watermark.model.text import quote
from airflow_watermark.store.codec import decode

_VERSION = 1


def _holder() -> Any:
    from airflow_watermark.runtime.compat import database, supervisor

    return supervisor if supervisor.is_supervised() else database


def is_available() -> bool:
    """False for a script that has Airflow installed, but no database of it."""
    return bool(_holder().has_variables())


def get_text(key: str) -> str | None:
    text: str | None = _holder().get_variable(key)
    return text


def set_text(key: str, text: str, description: str) -> None:
    _holder().set_variable(key, text, description)


def delete(key: str) -> None:
    _holder().delete_variable(key)


def list_keys(prefix: str) -> set[str] | None:
    """None where Airflow cannot list them."""
    keys: set[str] | None = _holder().variable_keys(prefix)
    return keys


def load_state(key: str) -> dict[str, Any] | None:
    """A versioned JSON object. None only when Airflow says that there is no such Variable."""
    if (text := get_text(key)) is None:
        return None
    try:
        state = decode(text, dict[str, Any])
        if not isinstance(state.get("version"), int):
            raise ValueError("it has no version number")
    except ValueError as error:
        raise MalformedStateError(
            f'Variable {key!r} is {quote(text)}, which is not a JSON object with a "version" ({error}). '
            "Correct it."
        ) from None
    if state["version"] != _VERSION:
        raise MalformedStateError(
            f"Variable {key!r} has version {quote(state['version'])}, and this release reads "
            f"version {_VERSION}. Upgrade airflow-provider-watermark."
        )
    return state


def save_state(key: str, state: Mapping[str, Any], description: str, table: TableRef | None = None) -> None:
    """With a ``table``, offboarding that table deletes it."""
    about = {"table": table_key(table)} if table else {}
    set_text(key, json.dumps({"version": _VERSION, **about, **state}), description)
