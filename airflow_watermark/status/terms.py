"""What one consumer asks for, beyond its target."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.outlook import GOALS, show_goal
from airflow_watermark.model.text import limited_text, quote
from airflow_watermark.model.times import parse_duration
from airflow_watermark.store.setting_values import goal


@dataclass(frozen=True, slots=True)
class Terms:
    """Durations are in ms, and shares from 0 to 1."""

    repair: int | None = None
    repair_tolerance: float | None = None
    deadline: int | None = None
    completeness: float | None = None

    @classmethod
    def parse(
        cls,
        repair: object = None,
        repair_tolerance: object = None,
        deadline: object = None,
        completeness: object = None,
    ) -> "Terms":
        terms = cls(
            None if repair is None else parse_duration(repair, what="repair"),
            None if repair_tolerance is None else _tolerance(repair_tolerance),
            None if deadline is None else parse_duration(deadline, what="deadline"),
            None if completeness is None else goal(str(completeness), "completeness"),
        )
        if terms.repair == 0:
            raise ConfigurationError(
                f"repair {quote(repair)} is zero. Say for how long the run may be repeated, such as 3d, or "
                "leave it out."
            )
        if (terms.completeness or 0) > GOALS[-1]:
            raise ConfigurationError(
                f"completeness {quote(completeness)} is above {show_goal(GOALS[-1])}, the most that a "
                "consumer can ask for. Lower it, and use repair for the rest."
            )
        return terms

    @property
    def needs_ledger(self) -> bool:
        """Without its receipt, the run would never be repaired, or its output would pass for whole."""
        return self.repair is not None or self.deadline is not None

    def arguments(self) -> dict[str, Any]:
        """Those that were given, as a trigger can store them."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return given | {name: f"{given[name]}ms" for name in ("repair", "deadline") if name in given}


def _tolerance(value: object) -> float:
    """A bare 5 could be rows or per cent, so only a share below 1 may lack its sign."""
    text = "" if isinstance(value, bool) else limited_text(value, 200, what="repair_tolerance").strip()
    match = re.fullmatch(r"((?:\d+|\d*\.\d+)(?:e-\d+)?)\s*(%?)", text)
    if not match or (share := float(match[1]) / (100 if match[2] else 1)) >= 1:
        raise ConfigurationError(
            f"repair_tolerance {quote(value)} is not a share below 100%. It is the share of rows that may "
            "change without a repair: write 0, 0.001 or '0.1%'."
        )
    return share
