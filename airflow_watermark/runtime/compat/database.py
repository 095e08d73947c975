"""Airflow's database, for a script, the command or the API server. Tasks and triggers cannot reach it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.model.text import describe_error


@contextmanager
def _faults() -> Iterator[None]:
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except SQLAlchemyError as error:
        cause = describe_error(getattr(error, "orig", None) or error)
        raise UnavailableError(f"Airflow's database did not answer ({cause}).") from None


def get_connection(conn_id: str) -> Any:
    from airflow.secrets.metastore import MetastoreBackend

    return MetastoreBackend().get_connection(conn_id)


def has_variables() -> bool:
    """Whether this process has a database of Airflow's at all."""
    from airflow import settings
    from sqlalchemy import inspect

    if (engine := getattr(settings, "engine", None)) is None:
        return False
    if engine.dialect.name == "sqlite" and not Path(engine.url.database or "").is_file():
        return False
    with _faults():
        return bool(inspect(engine).has_table("variable"))


def get_variable(key: str) -> str | None:
    from airflow.secrets.metastore import MetastoreBackend

    with _faults():
        stored: str | None = MetastoreBackend().get_variable(key)
    return stored


def set_variable(key: str, value: str, description: str) -> None:
    from airflow.models.variable import Variable

    with _faults():
        Variable.set(key, value, description=description)


def delete_variable(key: str) -> None:
    from airflow.models.variable import Variable

    with _faults():
        Variable.delete(key)


def variable_keys(prefix: str) -> set[str]:
    from airflow.models.variable import Variable
    from airflow.utils.session import create_session
    from sqlalchemy import select

    with _faults(), create_session() as session:
        return set(
            session.scalars(select(Variable.key).where(Variable.key.startswith(prefix, autoescape=True)))
        )


def get_dag(dag_id: str) -> Any:
    from airflow.models.dag import DagModel

    return DagModel.get_current(dag_id)


def lacks_dag(dag_id: str) -> bool:
    """False where there is no database to ask."""
    with _faults():
        return has_variables() and get_dag(dag_id) is None
