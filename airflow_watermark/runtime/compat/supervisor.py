"""The process that a task or trigger asks in place of Airflow's database."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import Any, ParamSpec, TypeVar

from airflow_watermark.exceptions import UnavailableError

P = ParamSpec("P")
T = TypeVar("T")

_MOST_KEYS = 1000

_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


def _channel() -> Any:
    return getattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS", None)


def is_supervised() -> bool:
    return _channel() is not None


def has_variables() -> bool:
    return True


def get_variable(key: str) -> str | None:
    """``Variable.get`` would report a failed request as a missing Variable."""
    from airflow.sdk.execution_time.comms import GetVariable, VariableResult

    answer = _ask(GetVariable(key=key))
    if isinstance(answer, VariableResult):
        return answer.value or ""
    if _error_of(answer) != "VARIABLE_NOT_FOUND":
        raise _unanswered(key, answer)
    return None


def set_variable(key: str, value: str, description: str) -> None:
    """On Airflow 3.1, ``Variable.set`` would hide a failed request."""
    from airflow.sdk.execution_time.comms import PutVariable

    answer = _ask(PutVariable(key=key, value=value, description=description))
    if isinstance(answer, Exception) or _error_of(answer):
        raise _unanswered(key, answer)


def delete_variable(key: str) -> None:
    from airflow.sdk.execution_time.comms import DeleteVariable

    answer = _ask(DeleteVariable(key=key))
    if isinstance(answer, Exception) or _error_of(answer) not in (None, "VARIABLE_NOT_FOUND"):
        raise _unanswered(key, answer)


def variable_keys(prefix: str) -> set[str] | None:
    """None before Airflow 3.3, and for a triggerer or API server that does not know the request."""
    from airflow.sdk.execution_time import comms

    if not hasattr(comms, "GetVariableKeys") or hasattr(_channel(), "_async_writer"):
        return None
    keys = getattr(_ask(comms.GetVariableKeys(prefix=prefix, limit=_MOST_KEYS)), "keys", None)
    return set(keys) if isinstance(keys, list) and len(keys) < _MOST_KEYS else None


def may_have_connection(conn_id: str) -> bool:
    """``BaseHook.get_connection`` would report a failed request as a missing connection."""
    from airflow.sdk.execution_time.comms import ConnectionResult, GetConnection

    answer = _ask(GetConnection(conn_id=conn_id))
    return isinstance(answer, ConnectionResult | Exception) or _error_of(answer) == "API_SERVER_ERROR"


def create_run(
    dag_id: str, run_id: str, logical_date: datetime, run_after: datetime, conf: dict[str, Any]
) -> None:
    """Does nothing if the run exists. Early releases take no ``run_after``, and use the creation time."""
    from airflow.sdk.execution_time.comms import TriggerDagRun

    order: dict[str, Any] = {"run_after": run_after} if "run_after" in TriggerDagRun.model_fields else {}
    answer = _channel().send(
        TriggerDagRun(dag_id=dag_id, run_id=run_id, logical_date=logical_date, conf=conf, **order)
    )
    if _error_of(answer) not in (None, "DAGRUN_ALREADY_EXISTS"):
        raise UnavailableError(f"Airflow did not create {run_id} of {dag_id}: {answer.detail}")


def count_runs(dag_id: str, run_ids: Sequence[str], states: Sequence[str] | None) -> int:
    from airflow.sdk.execution_time.comms import DRCount, GetDRCount

    answer = _ask(GetDRCount(dag_id=dag_id, run_ids=list(run_ids), states=list(states) if states else None))
    if not isinstance(answer, DRCount):
        raise UnavailableError(f"Airflow did not answer for the runs of Dag {dag_id!r} ({_fault(answer)}).")
    return answer.count


def count_tasks(dag_id: str, run_id: str, task_ids: Sequence[str], states: Sequence[str]) -> int:
    from airflow.sdk.execution_time.comms import GetTICount, TICount

    answer = _ask(GetTICount(dag_id=dag_id, run_ids=[run_id], task_ids=list(task_ids), states=list(states)))
    if not isinstance(answer, TICount):
        raise UnavailableError(f"Airflow did not answer for the tasks of Dag {dag_id!r} ({_fault(answer)}).")
    return answer.count


def clear_run(dag_id: str, run_id: str) -> None:
    """Airflow creates the run if it is missing."""
    from airflow.sdk.execution_time.comms import TriggerDagRun

    answer = _ask(TriggerDagRun(dag_id=dag_id, run_id=run_id, reset_dag_run=True))
    if isinstance(answer, Exception) or _error_of(answer):
        raise UnavailableError(str(getattr(answer, "detail", None) or _fault(answer)))


def _ask(request: object) -> object:
    try:
        return _channel().send(request)
    except Exception as error:
        return getattr(error, "error", error)


def _error_of(answer: object) -> str | None:
    from airflow.sdk.execution_time.comms import ErrorResponse

    return answer.error.name if isinstance(answer, ErrorResponse) else None


def _fault(answer: object) -> str:
    return _error_of(answer) or type(answer).__name__


def _unanswered(key: str, answer: object) -> UnavailableError:
    return UnavailableError(f"Airflow did not answer for Variable {key!r} ({_fault(answer)}).")


def without_comms_lock(call: Callable[P, T]) -> Callable[P, T]:
    """On a triggerer's event loop: makes ``call`` safe to run in a thread.

    In Airflow 3.2.1, a thread holds a lock while the event loop fetches its answer. A trigger that then
    asks for a connection blocks the loop on that lock, for good. So our threads hand their requests to
    the loop without the lock, as later releases do.
    """
    channel = _channel()
    is_triggerer = hasattr(channel, "_async_writer")
    if not (is_triggerer and hasattr(channel, "_thread_lock")) or hasattr(channel, "_loop"):
        return call
    _send_through_loop(channel.__class__)
    loop = asyncio.get_running_loop()

    def marked(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _loop.set(loop)
        try:
            return call(*args, **kwargs)
        finally:
            _loop.reset(token)

    return marked


@cache
def _send_through_loop(channel_class: Any) -> None:
    """Nothing changes for other callers."""
    original = channel_class.send

    def send(self: Any, msg: object) -> object:
        if (loop := _loop.get()) is None:
            return original(self, msg)
        return asyncio.run_coroutine_threadsafe(self.asend(msg), loop).result()

    channel_class.send = send
