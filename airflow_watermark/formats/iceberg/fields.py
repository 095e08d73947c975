"""An Iceberg table's columns: their types, their bounds in a manifest, and where they are in a file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table.name_mapping import MappedField, parse_mapping_from_json
from pyiceberg.types import NestedField

from airflow_watermark.formats.files import Path, Wanted
from airflow_watermark.formats.iceberg.manifests import ManifestEntry
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata
from airflow_watermark.model.log import Bounds, Field, FieldType

_Json = Mapping[str, Any]

_TYPES = {
    "timestamp": (FieldType.TIMESTAMP, "us"),
    "timestamptz": (FieldType.INSTANT, "us"),
    "timestamp_ns": (FieldType.TIMESTAMP, "ns"),
    "timestamptz_ns": (FieldType.INSTANT, "ns"),
    "date": (FieldType.DATE, "us"),
    "int": (FieldType.INTEGER, "us"),
    "long": (FieldType.INTEGER, "us"),
    **dict.fromkeys(("float", "double", "decimal"), (FieldType.NUMBER, "us")),
    "string": (FieldType.TEXT, "us"),
}


def fields_of(schema: _Json) -> Iterator[Field]:
    for path, column in _columns(schema):
        name = column["type"] if isinstance(column["type"], str) else column["type"]["type"]
        kind, unit = _TYPES.get(name.lower().partition("(")[0], (FieldType.OTHER, "us"))
        yield Field(column["id"], path, kind, name, unit)


def field_id_in(schema: _Json, name: str) -> int | None:
    ids: dict[str, int] = {".".join(path): column["id"] for path, column in _columns(schema)}
    return ids.get(name, {known.lower(): field_id for known, field_id in ids.items()}.get(name.lower()))


def ids_once_named(metadata: IcebergMetadata, name: str, pinned: int | None) -> list[int]:
    # Older schemas follow a rename made before the first publish.
    by_id = metadata.schemas
    schemas = [metadata.schema, *(by_id[schema_id] for schema_id in sorted(by_id, reverse=True))]
    named = [found for schema in schemas if (found := field_id_in(schema, name)) is not None]
    # Properties copied from another table bring its field ids. Only an expired schema can excuse a stranger.
    expired = max(by_id) >= len(by_id)
    return [pinned, *named] if pinned is not None and (expired or pinned in named) else named


def bounds_of(metadata: IcebergMetadata, entry: ManifestEntry, field: Field) -> Bounds:
    if not field.type.has_bounds:
        return Bounds()
    for value in _partition_value(metadata, entry, field):
        return Bounds(nulls=entry.rows) if value is None else Bounds(value, value, 0)
    low, high, nulls = (
        next((pair["value"] for pair in entry.file.get(key) or () if pair["key"] == field.id), None)
        for key in ("lower_bounds", "upper_bounds", "null_value_counts")
    )
    if low is None or high is None:
        return Bounds(nulls=nulls)
    if field.type is FieldType.TEXT:
        text = low.decode(errors="replace") if low == high else None
        return Bounds(text, text, nulls)
    # Four bytes in a timestamp are a date, from before the column was promoted.
    sizes = {FieldType.INTEGER: (4, 8), FieldType.DATE: (4,)}.get(field.type, (8,))
    if len(low) not in sizes or len(high) not in sizes:
        return Bounds(nulls=nulls)
    return Bounds(
        int.from_bytes(low, "little", signed=True), int.from_bytes(high, "little", signed=True), nulls
    )


def wanted(metadata: IcebergMetadata, entry: ManifestEntry, field: Field) -> Wanted:
    """A column that the file lacks has its partition's value, or else its default, as for any reader."""
    [found] = (column for _, column in _columns(metadata.schema) if column["id"] == field.id)
    column = NestedField(**{**found, "type": field.type_name.lower()})
    absent = next(iter(_partition_value(metadata, entry, field)), column.initial_default)
    mapping = metadata.properties.get("schema.name-mapping.default")
    # A mapping that is out of date does not make the column absent.
    names = [*_mapped_names(parse_mapping_from_json(mapping).root, field.id), field.path] if mapping else []
    return Wanted(field.id, names, pa.scalar(absent, schema_to_pyarrow(column.field_type)))


def _columns(struct: _Json, above: Path = ()) -> Iterator[tuple[Path, _Json]]:
    """Those that lie in no list or map."""
    for column in struct["fields"]:
        yield (path := (*above, column["name"])), column
        if not isinstance(kind := column["type"], str) and kind["type"] == "struct":
            yield from _columns(kind, path)


def _partition_value(metadata: IcebergMetadata, entry: ManifestEntry, field: Field) -> list[Any]:
    """The column's one value in this file, in a list; empty unless the file is partitioned by it."""
    parts = metadata.partition_fields(entry.manifest.spec_id)
    return [
        value
        for part, value in zip(parts, entry.file["partition"].values(), strict=False)
        if part.get("transform") == "identity"
        and part.get("source-ids", [part.get("source-id")]) == [field.id]
    ][:1]


def _mapped_names(mapped: Sequence[MappedField], field_id: int, above: Path = ()) -> Iterator[Path]:
    for entry in mapped:
        for name in entry.names:
            if entry.field_id == field_id:
                yield (*above, name)
            yield from _mapped_names(entry.fields, field_id, (*above, name))
