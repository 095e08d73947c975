"""A table's schema, and the ``BinaryRow`` in which manifests keep values of its columns."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from airflow_watermark.model.log import Field, FieldType

Value = int | str | Decimal | None

_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT", "INTEGER", "BIGINT"), FieldType.INTEGER),
    **dict.fromkeys(("CHAR", "VARCHAR", "STRING"), FieldType.TEXT),
    **dict.fromkeys(("FLOAT", "DOUBLE", "DECIMAL"), FieldType.NUMBER),
    "DATE": FieldType.DATE,
    "TIMESTAMP": FieldType.TIMESTAMP,
    "TIMESTAMP_LTZ": FieldType.INSTANT,
}
_NUMBERS = {"BOOLEAN": "?", "TINYINT": "b", "SMALLINT": "h", "BIGINT": "q"}
_NUMBERS |= dict.fromkeys(("INT", "INTEGER", "DATE"), "i")
#: The most digits that fit in a field's own eight bytes.
_COMPACT_TIMESTAMP, _COMPACT_DECIMAL = 3, 18


@dataclass(frozen=True, slots=True)
class PaimonColumn:
    field: Field
    #: The type's first word, such as ``BIGINT``.
    keyword: str
    #: A timestamp's digits after the second, or a decimal's digits in all and after the point.
    precision: int
    scale: int


@dataclass(frozen=True, slots=True)
class PaimonSchema:
    has_primary_key: bool = False
    options: Mapping[str, str] = field(default_factory=dict)
    id: int = 0
    columns: tuple[PaimonColumn, ...] = ()
    partition_columns: tuple[PaimonColumn, ...] = ()

    def column(self, field_id: int) -> PaimonColumn | None:
        return next((column for column in self.columns if column.field.id == field_id), None)

    def option(self, key: str, default: str = "") -> str:
        """An option that is a keyword, which Paimon matches in any letter case."""
        return self.options.get(key, default).strip().lower()

    def field_ids(self) -> dict[str, int]:
        return {column.field.name: column.field.id for column in self.columns}

    def restarts_ids_of(self, previous: "PaimonSchema") -> bool:
        """Whether a column has given its id to another, as in ``REPLACE TABLE`` and in no one ``ALTER``."""
        ids = self.field_ids()
        return any(
            ids.get(name, old) != old and self.column(old) for name, old in previous.field_ids().items()
        )


def parse_columns(fields: Iterable[Mapping[str, Any]], above: tuple[str, ...] = ()) -> Iterator[PaimonColumn]:
    """Each column, followed by those nested in it if it is a ``ROW``."""
    for each in fields:
        kind, path = each["type"], (*above, str(each["name"]))
        name = (kind if isinstance(kind, str) else kind["type"]).upper().removesuffix(" NOT NULL")
        keyword = "TIMESTAMP_LTZ" if "WITH LOCAL TIME ZONE" in name else re.split(r"[ (<]", name)[0]
        numbers = [int(digits) for digits in re.findall(r"\d+", name)] or [6]
        precision, scale = [*numbers, 0][:2]
        described = Field(int(each["id"]), path, _TYPES.get(keyword, FieldType.OTHER), name)
        yield PaimonColumn(described, keyword, precision, scale)
        if keyword == "ROW":
            yield from parse_columns(kind["fields"], path)


def arity(row: bytes) -> int:
    return int.from_bytes(row[:4], "big")


def can_read(column: PaimonColumn) -> bool:
    return column.field.type.has_bounds or column.keyword in ("BOOLEAN", "DECIMAL")


def read_value(row: bytes, index: int, column: PaimonColumn) -> Value:
    """A timestamp is in nanoseconds, and a date in days. A row that is cut short raises.

    After a big-endian count of fields come a header byte and a null bit for each field, padded to eight
    bytes, then eight little-endian bytes for each field, then the values that did not fit there.
    """
    count, body = arity(row), row[4:]
    if index >= count:
        raise ValueError(f"a row of {count} fields has no {column.field.name}")
    if body[(index + 8) // 8] >> (index % 8) & 1:
        return None
    slot = (count + 71) // 64 * 8 + 8 * index
    if code := _NUMBERS.get(column.keyword):
        number: int = struct.unpack_from("<" + code, body, slot)[0]
        return number
    whole: int = struct.unpack_from("<q", body, slot)[0]
    low, offset = struct.unpack_from("<II", body, slot)
    if column.keyword == "DECIMAL":
        if column.precision > _COMPACT_DECIMAL:
            whole = int.from_bytes(_slice(body, offset, low), "big", signed=True)
        return Decimal(f"{whole}e-{column.scale}")
    if column.field.type is FieldType.TEXT:
        # With the top bit set, up to seven bytes lie in the field itself.
        start, length = (slot, body[slot + 7] & 0x7F) if whole < 0 else (offset, low)
        return _slice(body, start, length).decode(errors="replace")
    if column.precision <= _COMPACT_TIMESTAMP:
        return whole * 10**6
    return int(struct.unpack_from("<q", body, offset)[0] * 10**6 + low)


def _slice(body: bytes, start: int, length: int) -> bytes:
    return bytes(struct.unpack_from(f"{length}s", body, start)[0])
