"""What a column's name suggests. Names only settle what values cannot."""

import re
from enum import IntEnum


class NameHint(IntEnum):
    """The higher, the more likely to be the event time."""

    INGESTION = 0
    CREATION = 1
    NONE = 2
    CHANGE = 3
    EVENT = 4


_WORDS = {
    NameHint.INGESTION: "ingest|load|insert|arriv|process|proc_?time|sync|receiv|etl|written|landed|extract"
    "|kafka|collect|import|server",
    NameHint.EVENT: "event|occur|happen|source_ts",
    NameHint.CHANGE: "updat|modif|chang",
    NameHint.CREATION: "creat|birth|signup|signed_up|regist|first|joined|opened|start|began",
}
_TIME = "time|stamp|date|occur+ed|happened|(_|event)(ts|tm|dt|dttm|at|on|day|hour|epoch|ms|millis|utc)"


def hint(name: str) -> NameHint:
    text = words(name)
    return next((kind for kind, stems in _WORDS.items() if re.search(f"(^|_)({stems})", text)), NameHint.NONE)


def names_event_time(name: str) -> bool:
    """As ``event_time`` and ``occurred_at`` do, and ``event_id`` does not."""
    return hint(name) is NameHint.EVENT and re.search(rf"({_TIME})(_|\d|$)", words(name)) is not None


def words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
