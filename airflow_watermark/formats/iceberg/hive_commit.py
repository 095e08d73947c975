"""A commit to a Hive Metastore.

pyiceberg's own replaces the storage descriptor, which Hive needs to read the table, and keeps its
exclusive lock if the connection breaks.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hive_metastore import ttypes as hive
from pyiceberg.exceptions import CommitFailedException
from tenacity import retry, stop_after_attempt, wait_fixed

log = logging.getLogger(__name__)

#: Seconds. It is short because writers queue behind a waiting lock too, and a publisher tries again.
LOCK_WAIT = 3.0


def commit_to_hive(
    catalog: Any, database: str, name: str, write: Callable[[dict[str, str]], dict[str, str] | None]
) -> None:
    """``write`` turns the entry's parameters into those that point to a new metadata file."""
    with _locked(catalog, database, name) as lock, catalog._client as client:
        entry = catalog._get_hive_table(client, database, name)
        location = entry.parameters["metadata_location"]
        if (parameters := write(entry.parameters)) is None:
            return
        entry.parameters = parameters
        try:
            client.heartbeat(hive.HeartbeatRequest(lockid=lock))
        except hive.NoSuchLockException:
            raise CommitFailedException("The Hive lock expired before the commit.") from None
        # A writer can turn its locks off where we cannot see it. That needs a metastore that checks the
        # expected value (HIVE-26882), which then protects that writer's commit from ours as well.
        context = {
            "DO_NOT_UPDATE_STATS": "true",
            "expected_parameter_key": "metadata_location",
            "expected_parameter_value": location,
        }
        try:
            client.alter_table_with_environment_context(
                database, name, entry, hive.EnvironmentContext(context)
            )
        except hive.MetaException:
            found = catalog._get_hive_table(client, database, name).parameters["metadata_location"]
            if found not in (location, parameters["metadata_location"]):
                raise CommitFailedException("The table changed during the commit.") from None
            raise


@contextmanager
def _locked(catalog: Any, database: str, name: str) -> Iterator[int]:
    request = catalog._create_lock_request(database, name)
    request.agentInfo = f"airflow-watermark-{uuid.uuid4()}"
    lock = None
    try:
        with catalog._client as client:
            answer = client.lock(request)
            lock, deadline = answer.lockid, time.monotonic() + LOCK_WAIT
            while answer.state == hive.LockState.WAITING and time.monotonic() < deadline:
                time.sleep(0.05)
                answer = client.check_lock(hive.CheckLockRequest(lockid=lock))
        if answer.state != hive.LockState.ACQUIRED:
            raise CommitFailedException("Another client holds the table's Hive lock. See SHOW LOCKS.")
        yield lock
    finally:
        try:
            _unlock(catalog, request, lock)
        except Exception as error:
            log.warning(
                "The Hive lock of %s on %s.%s may remain (%s), and block writers until hive.txn.timeout.",
                *(request.agentInfo, database, name, type(error).__name__),
            )


@retry(stop=stop_after_attempt(3), wait=wait_fixed(0.2), reraise=True)
def _unlock(catalog: Any, request: Any, lock: int | None) -> None:
    """On a new connection, as the commit's may be broken. With no id, the lock is found by its agent."""
    with catalog._client as client:
        locks = [lock]
        if lock is None:
            [part] = request.component
            held = client.show_locks(hive.ShowLocksRequest(dbname=part.dbname, tablename=part.tablename))
            locks = [found.lockid for found in held.locks if found.agentInfo == request.agentInfo]
        for lock_id in locks:
            with suppress(hive.NoSuchLockException):
                client.unlock(hive.UnlockRequest(lockid=lock_id))
