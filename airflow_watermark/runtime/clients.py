"""One client per connection, reused until the connection changes."""

import hashlib
import json
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from airflow.sdk import BaseHook

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.model.text import describe_error
from airflow_watermark.runtime.compat import AirflowNotFoundException, database
from airflow_watermark.runtime.compat.supervisor import is_supervised

T = TypeVar("T")

#: Seconds for which a connection is trusted. Each look-up is a round trip to the API server.
RECHECK_AFTER = 30.0
#: Seconds for which a client stays in use while its connection cannot be looked up.
KEEP_WITHOUT_CONNECTION = 1800.0


def look_up(conn_id: str) -> Any:
    try:
        return BaseHook.get_connection(conn_id)
    except (AirflowNotFoundException, ImportError):
        # Outside a task, the SDK never looks in the database. Airflow 3.1.0's fails to find a supervisor.
        if is_supervised():
            raise
    try:
        stored = database.get_connection(conn_id)
    except Exception as error:
        raise LookupError(
            f"it is not in the environment, and Airflow's database cannot be read: {type(error).__name__}"
        ) from None
    if stored is None:
        raise LookupError("it isn't defined")
    return stored


class ConnectionClient(Generic[T]):
    """Builds a client from an Airflow connection on first use, and again when the connection changes."""

    def __init__(self, conn_id: str, conn_type: str, build: Callable[[Any], T]) -> None:
        self._conn_id = conn_id
        self._conn_type = conn_type
        self._build = build
        self._lock = threading.Lock()
        self._built: tuple[str, T] | None = None
        self._check_at = self._found_at = 0.0
        self._refusal, self._refused_until = "", 0.0

    def get(self) -> T:
        built = self._built
        if built is not None and time.monotonic() < self._check_at:
            return built[1]
        # Waiting a bounded time: a build that hangs must not keep later ones from being tried.
        locked = self._lock.acquire(timeout=10)
        try:
            if self._built is None or time.monotonic() >= self._check_at:
                self._refresh()
                self._check_at = time.monotonic() + RECHECK_AFTER
            assert self._built is not None
            return self._built[1]
        finally:
            if locked:
                self._lock.release()

    @property
    def current(self) -> T | None:
        """The client, if one has been built."""
        return self._built[1] if self._built else None

    def invalidate(self) -> None:
        """After a fault: look the connection up again, as its credentials may have been rotated."""
        self._check_at = 0.0

    def _refresh(self) -> None:
        try:
            connection = look_up(self._conn_id)
        except Exception as error:
            # Airflow reports an outage of its API server or secrets backend as a missing connection.
            if self._built is not None and time.monotonic() - self._found_at < KEEP_WITHOUT_CONNECTION:
                return
            raise ConfigurationError(
                f"Connection {self._conn_id!r} could not be read ({describe_error(error)}). Create it with "
                f"type {self._conn_type!r}, or pass another {self._conn_type}_conn_id.",
                unread_connection=self._conn_id,
            ) from None
        self._found_at = time.monotonic()
        self._check(connection)
        parts = [getattr(connection, key) for key in ("host", "port", "schema", "login", "password", "extra")]
        fingerprint = hashlib.sha256(json.dumps(parts).encode()).hexdigest()
        if self._built is None or self._built[0] != fingerprint:
            self._built = (fingerprint, self._build_unless_paused(connection))

    def _build_unless_paused(self, connection: Any) -> T:
        """A client keeps to its server's ``Retry-After``. This does, while there is no client yet."""
        if (left := self._refused_until - time.monotonic()) > 0:
            raise UnavailableError(self._refusal, retry_after=left)
        try:
            return self._build(connection)
        except UnavailableError as error:
            self._refusal, self._refused_until = str(error), time.monotonic() + error.retry_after
            raise

    def _check(self, connection: Any) -> None:
        if connection.conn_type not in (self._conn_type, "generic", None, ""):
            raise ConfigurationError(
                f"Connection {self._conn_id!r} has type {connection.conn_type!r}. Pass a connection of "
                f"type {self._conn_type!r} as {self._conn_type}_conn_id."
            )
        try:
            valid = isinstance(json.loads(connection.extra or "{}"), dict)
        except ValueError:
            valid = False
        if not valid:
            raise ConfigurationError(
                f"The extra of connection {self._conn_id!r} is not a JSON object. "
                'Write it like {"warehouse": "s3://bucket/path"}.'
            )
