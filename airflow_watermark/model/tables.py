"""Names a table and the way to read it, in strings that are safe to store and to log."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any, ClassVar, TypeAlias, get_args
from urllib.parse import unquote

from airflow_watermark.exceptions import ConfigurationError


@dataclass(frozen=True, slots=True)
class IcebergTable:
    """An Iceberg table, as ``IcebergWatermarkSensor`` would be told of it."""

    format: ClassVar[str] = "iceberg"
    needs_pin: ClassVar[bool] = False

    table: str
    _: KW_ONLY
    conn_id: str = "iceberg_default"
    catalog_name: str | None = None
    read_from: str | None = None

    @staticmethod
    def _check_name(table: object) -> str:
        return check_table_name(table)

    @property
    def polled(self) -> "IcebergTable":
        return self


@dataclass(frozen=True, slots=True)
class PaimonTable:
    """A Paimon table, as ``PaimonWatermarkSensor`` would be told of it."""

    format: ClassVar[str] = "paimon"

    table: str
    _: KW_ONLY
    conn_id: str = "paimon_default"
    timezone: str = "UTC"
    branch: str | None = None
    consumer_id: str | None = None
    release_on_end_of_input: bool = False
    first_snapshot: bool = False
    wait_for_tag: bool = False

    def __post_init__(self) -> None:
        # A zone object, such as a Dag's own, cannot be stored.
        object.__setattr__(self, "timezone", str(self.timezone))

    @staticmethod
    def _check_name(table: object) -> str:
        return check_table_name(table)

    @property
    def needs_pin(self) -> bool:
        """Whether a waiter has more to look up once the watermark has passed."""
        return self.first_snapshot or self.wait_for_tag

    @property
    def polled(self) -> "PaimonTable":
        """The same table without the options that only matter after the watermark has passed."""
        return PaimonTable(**{**asdict(self), "first_snapshot": False, "wait_for_tag": False})


@dataclass(frozen=True, slots=True)
class DeltaLakeTable:
    """A Delta table by its absolute path or its URL, as ``DeltaWatermarkSensor`` would be told of it."""

    format: ClassVar[str] = "delta"
    needs_pin: ClassVar[bool] = False

    table: str
    _: KW_ONLY
    conn_id: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", _as_text(self.table))
        object.__setattr__(self, "conn_id", self.conn_id or None)

    @staticmethod
    def _check_name(table: object) -> str:
        return check_location(table)

    @property
    def polled(self) -> "DeltaLakeTable":
        return self


TableRef: TypeAlias = IcebergTable | PaimonTable | DeltaLakeTable
DESCRIPTIONS: Mapping[str, type[TableRef]] = {kind.format: kind for kind in get_args(TableRef)}
DESCRIPTION_NAMES = " or ".join(kind.__name__ for kind in DESCRIPTIONS.values())


def renderable(tables: Any) -> Any:
    """Descriptions as dicts, which Airflow can render and serialize."""
    if isinstance(tables, list | tuple):
        return [renderable(table) for table in tables]
    return ref_to_dict(tables) if isinstance(tables, TableRef) else tables


def ref_to_dict(ref: TableRef) -> dict[str, Any]:
    return {"format": ref.format, **asdict(ref)}


def ref_from_dict(data: Mapping[str, Any]) -> TableRef:
    try:
        fields = {**data}
        return DESCRIPTIONS[fields.pop("format")](**fields)
    except (KeyError, TypeError):
        raise ConfigurationError(f"{data!r} names no table. Use {DESCRIPTION_NAMES}.") from None


def given_fields(ref: TableRef) -> dict[str, Any]:
    """Without the defaults, so that a new option changes no stored name."""
    defaults = asdict(type(ref)(""))
    return {key: value for key, value in asdict(ref).items() if value != defaults[key]}


def ref_id(ref: TableRef) -> str:
    """A short stable name for keys and URLs."""
    given = given_fields(ref.polled)
    return hashlib.sha256(json.dumps([ref.format, given], sort_keys=True).encode()).hexdigest()[:20]


def connection_key(ref: TableRef) -> tuple[str, str | None, str | None]:
    """Tables with equal keys can share a client."""
    return (ref.format, ref.conn_id, getattr(ref, "catalog_name", None))


def table_key(ref: TableRef) -> list[str | None]:
    """Which table it is, however it is read. A Delta table's path says that, with any connection."""
    place = (ref.format, None, None) if is_location(ref.table) else connection_key(ref)
    return [*place, plain_name(ref.table)]


def named(ref: TableRef, table: object) -> TableRef:
    """The description of another table, which is reached and read the same way."""
    return replace(ref, table=ref._check_name(table))


def check_table_name(table: object) -> str:
    """The name without the spaces that templates leave around it."""
    name = table.strip() if isinstance(table, str) else ""
    if is_location(name):
        raise ConfigurationError(
            f"Table {check_location(name)!r} is a path. Name it as 'database.table'; for a Delta table, "
            "use DeltaLakeTable or DeltaWatermarkSensor."
        )
    if "." not in name or not all(name.split(".")):
        raise ConfigurationError(f"Table {table!r} is not a full name. Write it as 'database.table'.")
    return name


def is_location(name: str) -> bool:
    """Whether it is an absolute path or a URL."""
    return re.match(r"/|\w+:/", name) is not None


def without_file_scheme(location: str) -> str:
    """The path of a ``file:`` URL. Any other name stays as it is."""
    url = re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", location, re.I)
    return unquote(url[1]) if url else location


def plain_name(name: str) -> str:
    """A local table may be published by its path and asked for by its URL, or the reverse."""
    return without_file_scheme(name.strip().rstrip("/"))


def namespace_of(table: str) -> str:
    """For a table that is named by its path, the directory."""
    name = plain_name(table)
    return name.rpartition("/" if is_location(name) else ".")[0]


def check_location(table: object) -> str:
    """The path or URL without the spaces that templates leave around it, or a final slash."""
    name = text.strip().rstrip("/") if isinstance(text := _as_text(table), str) else ""
    # Messages, XCom and triggers' arguments all hold the name.
    if re.match(r"\w+://(?:[^/]*:.*@|.*\?)", name):
        raise ConfigurationError(
            "A table's URL holds a password or a query. Give credentials as storage options instead."
        )
    if not is_location(name):
        raise ConfigurationError(
            f"Table {table!r} is not an absolute path or a URL. Write it as '/data/orders' or "
            "'s3://bucket/orders'."
        )
    return name


def _as_text(table: Any) -> Any:
    """A ``Path`` cannot be stored."""
    return table.__fspath__() if hasattr(table, "__fspath__") else table


def ref_arguments(ref: TableRef) -> dict[str, Any]:
    """The ref as the keyword arguments of its format's sensor or trigger."""
    arguments = asdict(ref)
    arguments[f"{ref.format}_conn_id"] = arguments.pop("conn_id")
    return arguments


def parse_refs(tables: object, default: TableRef | None = None) -> list[TableRef]:
    """Refs from a list of refs, or of their dicts. A plain name is an Iceberg table like ``default``."""
    if not isinstance(tables, list | tuple) or not tables:
        raise ConfigurationError(f"tables is {tables!r}. Pass a list of {DESCRIPTION_NAMES}.")
    refs = [
        replace(default or IcebergTable(t), table=t)
        if isinstance(t, str)
        else t
        if isinstance(t, TableRef)
        else ref_from_dict(t)
        for t in tables
    ]
    return [named(ref, ref.table) for ref in refs]
