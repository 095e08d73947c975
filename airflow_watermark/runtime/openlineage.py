"""Tables as OpenLineage datasets. Only that provider calls this, so only then is it imported.

A dataset is named after the table's location, as Spark names it, so that the two graphs join up.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.tables import TableRef, is_location, named
from airflow_watermark.model.text import describe_error
from airflow_watermark.runtime.connections import Sessions

log = logging.getLogger(__name__)


class Located(NamedTuple):
    format: str
    table: str
    location: str


def lineage(inputs: Iterable[Located] = (), outputs: Iterable[Located] = ()) -> Any:
    from airflow.providers.openlineage.extractors import OperatorLineage

    return OperatorLineage(
        inputs=[_dataset(table) for table in dict.fromkeys(inputs)],
        outputs=[_dataset(table) for table in dict.fromkeys(outputs)],
    )


def of_results(results: Iterable[tuple[TableRef, PublishResult]]) -> list[Located]:
    return [Located(ref.format, result.table, result.location) for ref, result in results if result.location]


def locate(refs: Iterable[TableRef], snapshots: Mapping[str, object] | None = None) -> Iterator[Located]:
    """Asks each catalog once, with no retry. A table that cannot be found is left out.

    So is one that lacks its entry in ``snapshots``: that is another table of the same name.
    """
    sessions = Sessions()
    for ref in refs:
        try:
            table = sessions[ref].table(named(ref, ref.table))
            with table.faults():
                snapshot_id = None if snapshots is None else snapshots.get(table.name)
                location = table.catalog.locate(
                    table.ref, snapshot_id if isinstance(snapshot_id, int) else None
                )
            if location and (snapshots is None or snapshot_id is not None):
                yield Located(ref.format, table.name, location)
        except Exception as error:
            log.info("%s is left out of the lineage: %s", ref.table, describe_error(error))


def _dataset(table: Located) -> Any:
    from openlineage.client.event_v2 import Dataset
    from openlineage.client.facet_v2 import storage_dataset, symlinks_dataset

    namespace, name = split_location(table.location)
    facets: dict[str, Any] = {
        "storage": storage_dataset.StorageDatasetFacet(storageLayer=table.format),
    }
    if not is_location(table.table):
        facets["symlinks"] = symlinks_dataset.SymlinksDatasetFacet(
            [symlinks_dataset.Identifier(namespace=_warehouse(table), name=table.table, type="TABLE")]
        )
    return Dataset(namespace=namespace, name=name, facets=facets)


def split_location(location: str) -> tuple[str, str]:
    """OpenLineage's namespace and name for a directory."""
    match = re.fullmatch(r"(\w+):(?://([^/]*))?(/.*)?", location)
    scheme, authority, path = (
        (match[1].lower(), match[2], match[3] or "/") if match else ("file", "", location)
    )
    path = path.rstrip("/") or "/"
    if scheme == "file" or not authority:
        return scheme, path
    if not scheme.startswith(("abfs", "wasb")):  # There, what precedes the @ is the container.
        authority = authority.rpartition("@")[2]
    scheme = "s3" if scheme in ("s3a", "s3n") else scheme
    return f"{scheme}://{authority}", path if scheme == "hdfs" else path.lstrip("/") or "/"


def _warehouse(table: Located) -> str:
    """The directory above the table's database."""
    namespace, name = split_location(table.location)
    above = "/".join(name.strip("/").split("/")[:-2])
    return f"{namespace}{'/' if '://' in namespace else ':/'}{above}".rstrip("/")
