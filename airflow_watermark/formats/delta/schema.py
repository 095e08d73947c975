"""A table's columns, and whether its protocol lets us read it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.formats.delta.actions import MetadataAction, ProtocolAction
from airflow_watermark.model.log import Field, FieldType

_READER_VERSION = 3
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNanos", "timestampNtz", "typeWidening", "v2Checkpoint"),
    # These cannot change which files and times we see.
    *("collations", "geospatial", "vacuumProtocolCheck", "variantShredding", "variantType"),
    # Nor can those that bind only writers, which some list for readers too.
    *("allowColumnDefaults", "appendOnly", "changeDataFeed", "checkConstraints", "checkpointProtection"),
    *("clustering", "columnMappingUsageTracking", "domainMetadata", "generatedColumns", "identityColumns"),
    *("icebergCompatV1", "icebergCompatV2", "icebergCompatV3", "icebergWriterCompatV1", "inCommitTimestamp"),
    *("invariants", "materializePartitionColumns", "rowTracking"),
}
_TYPES = {
    **dict.fromkeys(("timestamp", "timestamp_nanos"), FieldType.INSTANT),
    **dict.fromkeys(("timestamp_ntz", "timestamp_nanos_ntz"), FieldType.TIMESTAMP),
    "date": FieldType.DATE,
    **dict.fromkeys(("string", "char", "varchar"), FieldType.TEXT),
    **dict.fromkeys(("byte", "short", "integer", "long"), FieldType.INTEGER),
    **dict.fromkeys(("float", "double", "decimal"), FieldType.NUMBER),
}


@dataclass(frozen=True, slots=True)
class DeltaColumn:
    field: Field
    #: Its path in statistics, partition values and data files.
    stored: tuple[str, ...]
    #: Set when data files are to be read by id rather than by name.
    parquet_id: int | None
    is_partition: bool


def check_protocol(protocol: ProtocolAction) -> None:
    # A feature in preview has a suffix, such as -preview or -dev.
    unknown = [name for name in protocol.reader_features or () if name.split("-")[0] not in _READER_FEATURES]
    if protocol.min_reader_version > _READER_VERSION:
        unknown.append(f"minReaderVersion={protocol.min_reader_version}")
    if unknown:
        raise ConfigurationError(
            f"The table needs a reader that supports {', '.join(sorted(unknown))}, and this provider does "
            "not. Upgrade the provider, or drop the feature with ALTER TABLE ... DROP FEATURE."
        )


def columns_of(metadata: MetadataAction) -> dict[int, DeltaColumn]:
    """By field id. A type that we do not know is no fault, as long as no setting names its column."""
    mode = ((metadata.configuration or {}).get("delta.columnMapping.mode") or "none").lower()

    def walk(
        struct: Mapping[str, Any], path: tuple[str, ...], above: tuple[str, ...]
    ) -> Iterator[DeltaColumn]:
        for field in struct["fields"]:
            mapping = (field.get("metadata") or {}) if mode != "none" else {}
            names = (*path, field["name"])
            stored = (*above, mapping.get("delta.columnMapping.physicalName", field["name"]))
            name = field["type"] if isinstance(field["type"], str) else field["type"]["type"]
            kind = _TYPES.get(name.partition("(")[0], FieldType.OTHER)
            is_partition = not path and field["name"] in (metadata.partition_columns or ())
            zone = UTC if is_partition and kind is FieldType.INSTANT else None
            yield DeltaColumn(
                # Statistics are cut to milliseconds, which is all that a watermark has.
                Field(_field_id(stored), names, kind, name, unit="ms", writers_zone=zone),
                stored,
                mapping.get("delta.columnMapping.id") if mode == "id" else None,
                is_partition,
            )
            if name == "struct":
                yield from walk(field["type"], names, stored)

    try:
        columns = walk(json.loads(metadata.schema_string or '{"fields": []}'), (), ())
        return {column.field.id: column for column in columns}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        problem = "it is nested too deeply" if isinstance(error, RecursionError) else f"{error!r:.120}"
        raise MalformedStateError(
            f"The schema in its log cannot be read ({problem}). Check the writer."
        ) from None


def _field_id(stored: tuple[str, ...]) -> int:
    """Delta has ids only with column mapping, but a stored name outlasts both that and any rename."""
    return int.from_bytes(hashlib.blake2b("\0".join(stored).encode(), digest_size=6).digest())
