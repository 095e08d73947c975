"""Runs the page's blocking reads on the triggerer's lanes, so that none can hold up a request for long.

Nothing is read unless a request asks. Requests that ask for the same thing share one answer.
"""

import asyncio
import logging
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from anyio import from_thread

from airflow_watermark.exceptions import UnavailableError, WatermarkError
from airflow_watermark.model.tables import TableRef, connection_key
from airflow_watermark.runtime.session import Session
from airflow_watermark.triggers._lanes import Lane

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
log = logging.getLogger(__name__)

# All in seconds.
UNANSWERED_AFTER = 15.0
#: An answer is shown for this long after a new one is due, and no longer.
_GRACE = 60.0


class Read(NamedTuple, Generic[T]):
    #: Any table of the connection to read through.
    ref: TableRef
    call: Callable[[Session], T]


@dataclass
class _Answer:
    value: Any = None
    due: float = float("-inf")
    task: asyncio.Task[None] | None = None
    began: float = 0.0


class Reads:
    """After ``patience``, a request gets the last answer, or that there is none yet."""

    def __init__(self, clock: Callable[[], float], patience: float) -> None:
        self._clock, self._patience = clock, patience
        self._answers: dict[Hashable, _Answer] = {}
        self._lanes: dict[object, Lane] = {}
        self._answered_at: dict[object, float] = {}

    def get(self, reads: Mapping[K, Read[T]], reuse_for: float) -> dict[K, T | WatermarkError | None]:
        """From a request's thread. None is no answer yet."""
        return from_thread.run(self._get, reads, reuse_for) if reads else {}

    async def _get(self, reads: Mapping[K, Read[T]], reuse_for: float) -> dict[K, T | WatermarkError | None]:
        now = self._clock()
        self._answers = {key: a for key, a in self._answers.items() if a.task or now < a.due + _GRACE}
        answers = {key: self._answers.setdefault(key, _Answer()) for key in reads}
        for key, answer in answers.items():
            if not answer.task and now >= answer.due:
                answer.began = now
                answer.task = asyncio.create_task(self._read(reads[key], answer, reuse_for))
        if recent := [a.task for a in answers.values() if a.task and now - a.began < self._patience]:
            await asyncio.wait(recent, timeout=self._patience)
        return {key: self._value(reads[key].ref, answer, now) for key, answer in answers.items()}

    def _value(self, ref: TableRef, answer: _Answer, now: float) -> Any:
        silent_since = max(answer.began, self._answered_at.get(connection_key(ref), answer.began))
        if answer.task and now - silent_since > UNANSWERED_AFTER:
            asked = f"connection {ref.conn_id!r}" if ref.conn_id else "its storage"
            answer.value = UnavailableError(f"{asked} has not answered within {UNANSWERED_AFTER:g} s.")
        return answer.value

    async def _read(self, read: Read[T], answer: _Answer, reuse_for: float) -> None:
        key = connection_key(read.ref)
        try:
            lane = self._lanes[key] = self._lanes.get(key) or Lane(read.ref)
            answer.value = await lane.run(read.ref.table, partial(read.call, lane.session))
        except WatermarkError as error:
            answer.value = error.with_traceback(None)
        except Exception as error:
            # Its text has not been redacted, so only the server's log gets it.
            log.exception("A read for the Watermarks page failed.")
            answer.value = WatermarkError(f"{type(error).__name__}; see the API server's log.")
        if not isinstance(answer.value, UnavailableError):
            self._answered_at[key] = self._clock()
        answer.task, answer.due = None, self._clock() + reuse_for
