"""The record of who did what to a table, and why."""

import getpass
import os
import socket
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.text import masked, quote
from airflow_watermark.model.times import DAY

KEEP_EVENTS = 400 * DAY
#: There may be one for every run.
KEEP_REPAIRS = 90 * DAY
_MAX_REASON = 500


class Action(StrEnum):
    RELEASE = "release"
    RESET = "reset"
    PAUSE = "pause"
    RESUME = "resume"
    BEGIN_BACKFILL = "begin-backfill"
    END_BACKFILL = "end-backfill"
    SETTINGS = "settings"
    MOVE = "move"
    REPAIR = "repair"


def current_actor(environment: Mapping[str, str] = os.environ) -> str:
    """The task, which Airflow also names to any command that it starts, or else the machine's user."""
    dag, task, run = (environment.get(f"AIRFLOW_CTX_{name}_ID") for name in ("DAG", "TASK", "DAG_RUN"))
    if dag and task:
        return f"task {dag}.{task}" + (f" in run {run}" if run else "")
    try:
        user = environment.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    identity: str
    table: str
    #: Epoch ms.
    at: int
    #: An ``Action``, or a word from a later release.
    action: str
    actor: str = field(default_factory=current_actor)
    start: int | None = None
    end: int | None = None
    #: The Dag that it was released for, or the run that was repeated.
    dag_id: str | None = None
    run_id: str | None = None
    #: What changed, in words.
    detail: str = ""
    reason: str = ""


def parse_reason(reason: object, *, required: bool = False) -> str:
    """On one line, and without a URL's password or token."""
    if reason is None and not required:
        return ""
    text = " ".join(reason.split()) if isinstance(reason, str) else ""
    if not 0 < len(text) <= _MAX_REASON:
        raise ConfigurationError(f"The reason is {quote(reason)}. Say why, in 1 to {_MAX_REASON} characters.")
    if any(unicodedata.category(each) in ("Cc", "Cs") for each in text):
        raise ConfigurationError(
            f"The reason {quote(reason)} has a control character, or is not UTF-8. Write it as plain text."
        )
    return masked(text)
