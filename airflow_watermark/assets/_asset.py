"""The asset that stands for a table's watermark."""

import hashlib
import json
from dataclasses import asdict
from datetime import timedelta
from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import Asset, AssetWatcher

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.tables import DESCRIPTION_NAMES, TableRef, given_fields, parse_refs
from airflow_watermark.status.partitioning import Partitioning
from airflow_watermark.triggers._watcher import AdvanceWatcher

SCHEME = "watermark://"


def watermark_asset(
    table: TableRef | str,
    *,
    name: str | None = None,
    granularity: str | timedelta | None = None,
    timezone: str | None = None,
    poll_interval: float | timedelta = 60,
    watch: bool = True,
) -> Asset:
    """An asset that gets an event when the table's watermark advances.

    .. code-block:: python

        with DAG("refresh_dashboard", schedule=watermark_asset(IcebergTable("lake.orders"))):
            ...

    One run may stand for several partitions. For one run each, use ``run_per_partition``.

    :param table: A plain name is an Iceberg table on the default connection.
    :param name: The asset's name. By default, its URI.
    :param granularity: Count only advances past such a boundary. Without it, a Paimon table has an event
        at almost every poll.
    :param timezone: The zone in which those boundaries fall. By default, the table's.
    :param poll_interval: Seconds between reads. Watchers and sensors of one table share one poll.
    :param watch: False gives a different asset, with no watcher, for a publishing task's ``outlets``.
    """
    partitioning = Partitioning.parse(one_table(table), granularity, timezone)
    ref = partitioning.ref
    if timezone is not None and granularity is None:
        raise ConfigurationError(
            f"{ref.table}: timezone={timezone!r} places boundaries, and there are none. Pass granularity too."
        )
    if not watch:
        if granularity is not None or getattr(ref, "read_from", None) or getattr(ref, "consumer_id", None):
            raise ConfigurationError(
                f"{ref.table}: watch=False leaves events to a publishing task, and none can serve read_from, "
                "consumer_id or granularity. Leave watch=True."
            )
        return published_asset(ref, name)
    uri = asset_uri(ref, granularity=partitioning.granularity_text, zone=partitioning.timezone, name=name)
    # A key for each asset: Airflow does not always merge equal triggers, and two must not share a memory.
    key = hashlib.sha256(uri.encode()).hexdigest()[:20]
    trigger = AdvanceWatcher(key=key, **watcher_arguments(partitioning, poll_interval))
    return Asset(name=name or uri, uri=uri, watchers=[AssetWatcher(name="watermark", trigger=trigger)])


def published_asset(ref: TableRef, name: str | None = None) -> Asset:
    uri = asset_uri(ref, watch="false", name=name)
    return Asset(name=name or uri, uri=uri)


def one_table(table: object) -> TableRef:
    if not isinstance(table, str | TableRef):
        raise ConfigurationError(f"table is {table!r}. Pass one {DESCRIPTION_NAMES}.")
    ref = parse_refs([table])[0]
    if any("{{" in value for value in asdict(ref).values() if isinstance(value, str)):
        raise ConfigurationError(f"{ref!r} holds a template, which a watcher cannot render. Pass the value.")
    return ref


def asset_uri(ref: TableRef, **more: str | None) -> str:
    """Airflow allows a URI only one name, so whatever makes a different asset is in it."""
    options = {**given_fields(ref.polled), **{key: value for key, value in more.items() if value}}
    path = "/".join(quote(part, safe="") for part in (ref.format, ref.conn_id, ref.table) if part is not None)
    query = urlencode(sorted(item for item in options.items() if item[0] not in ("table", "conn_id")))
    return f"{SCHEME}{path}?{query}" if query else f"{SCHEME}{path}"


def watcher_arguments(partitioning: Partitioning, poll_interval: float | timedelta) -> dict[str, Any]:
    ref = partitioning.ref.polled
    return {
        "table": json.dumps({"format": ref.format, **given_fields(ref)}, sort_keys=True),
        "granularity": partitioning.granularity_text,
        "timezone": partitioning.timezone,
        "poll_interval": poll_interval,
    }
