"""Reads what the first release stored of a learner."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from airflow_watermark.model.commits import CommitKey
from airflow_watermark.policies.auto.arrays import NEVER, decode_array
from airflow_watermark.policies.auto.candidates import BY_GOAL
from airflow_watermark.policies.auto.learner import Learner
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.state import LearnerFallback

#: One that had spent this many times its budget had met with an incident.
_OVERSPENT = 1.5


def from_version_1(old: dict[str, Any], settings: Settings) -> Learner:
    learner = Learner.starting(
        old["looked_at"], settings, old["handover"] and LearnerFallback(*old["handover"])
    )
    sources, flow, candidates = learner.sources, learner.sources.flow, learner.candidates
    sources.add(old["sources"]["names"][1:])
    old["growth"]["features"] = old["growth"]["signs"]
    for name in "sources", "partitions", "growth", "backfills":
        _copy(old[name], getattr(learner, name))
    _copy(old["sources"]["rhythm"], sources.volume)
    _copy(old["dips"], learner.hidden)
    plain = ("committed_at", "fitted_at", "clock", "watched", "unseen", "exact", "published", "read_arrivals")
    _copy({name: old[name] for name in (*plain, "intervals", "waits", "lags")}, learner)
    learner.through = msgspec.convert(old["through"], CommitKey | None)
    learner.partitions.holed = np.zeros(len(learner.partitions.rows), bool)

    sent, usual = (decode_array(old["sources"][name]) for name in ("sent", "usual"))
    flow.reached = sources.frontier.copy()
    flow.usual = sources.volume.weekly[sources.profile, None] / [7 * 48, 7 * 4]
    flow.sent = flow.usual * (sent / np.maximum(usual, 1e-9))[:, None]

    record = old["shadows"]
    watermarks, rows, late, waited = (
        decode_array(record[x]) for x in ("watermarks", "rows", "late", "waited")
    )
    rules = slice(BY_GOAL.start)
    candidates.watermarks[rules], candidates.waited[rules] = watermarks, waited
    candidates.watermarks[-1] = min(old["released"], old["published"] or NEVER)
    late = np.concatenate([late, learner.goals.budget * rows[-1]])
    # It kept no days apart. As one day, its record counts only until later days show it to be unusual.
    days = (
        [3]
        if record["published_late"] > _OVERSPENT * old["chosen_for"] * record["published_rows"]
        else [3, 6]
    )
    candidates.late[days], candidates.rows[days] = late / len(days), rows[[0, -1]] / len(days)
    learner.choose_rules(settings)
    return learner


def _copy(old: Mapping[str, Any], new: msgspec.Struct) -> None:
    for name in old.keys() & set(new.__struct_fields__):
        setattr(
            new, name, decode_array(old[name]) if isinstance(getattr(new, name), np.ndarray) else old[name]
        )
    getattr(new, "__dict__", {}).clear()  # Cached values.
