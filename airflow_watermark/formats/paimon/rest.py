"""Paimon's REST catalog, where the server is the truth and the files may be ahead of it."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import requests

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, UnavailableError
from airflow_watermark.formats.identity import TableIds, name_from
from airflow_watermark.formats.paimon import metadata
from airflow_watermark.formats.paimon.metadata import Snapshot, as_object, malformed, parse_snapshot
from airflow_watermark.formats.paimon.schema import PaimonSchema
from airflow_watermark.formats.paimon.table import ReadCache, TableMetadata
from airflow_watermark.formats.storage.arrow import CONNECT_TIMEOUT, READ_TIMEOUT, ArrowStorage
from airflow_watermark.formats.storage.base import Storage, open_storage
from airflow_watermark.model.text import describe_error
from airflow_watermark.remote.http import LimitedSession, Server
from airflow_watermark.remote.limits import Limits

T = TypeVar("T")

_MAX_PAGES = 1000
#: Seconds before its expiry at which a table's storage token is replaced.
_TOKEN_MARGIN = 300


class _NotFoundError(ConfigurationError):
    """The server says, in its own error format, that a resource does not exist."""

    resource = ""


class RestMetastore:
    def __init__(self, options: Mapping[str, str]) -> None:
        uri = options.get("uri", "").rstrip("/")
        if "@" in uri or "?" in uri:
            raise ConfigurationError("uri holds a user, a password or a query. Give credentials as token.")
        if not re.match(r"https?://[^/]", uri, re.I):
            raise ConfigurationError(f"uri {uri!r} is not a REST catalog's address. Write https://host:port.")
        provider = options.get("token.provider", "bear")
        if provider.lower() not in ("bear", "bearer"):
            raise ConfigurationError(
                f"token.provider {provider!r} is not supported. Use 'bear', with a token."
            )
        self.cache = ReadCache()
        self._uri = uri
        self._given = options
        self._merged: Mapping[str, str] | None = None
        self._session = requests.Session()
        self._server = Server(Limits(CONNECT_TIMEOUT, READ_TIMEOUT).from_options(options))
        _headers(options)

    def table(self, database: str, table: str, branch: str | None) -> "RestTable":
        return RestTable(self, database, table, branch)

    def databases(self) -> list[str]:
        return [str(name) for name in _pages(self.get, "databases")]

    def tables(self, database: str) -> list[str]:
        try:
            return [str(name) for name in _pages(partial(self.get, "databases", database), "tables")]
        except _NotFoundError:
            return []

    def check(self) -> str:
        self.get("databases", maxResults="1")
        return f"The REST catalog at {self._uri} answered."

    @property
    def options(self) -> Mapping[str, str]:
        """The given options, over the server's defaults and under its overrides."""
        if self._merged is None:
            config = self._request("config", {"warehouse": self._given.get("warehouse")}, self._given)
            defaults, overrides = (
                as_object(config.get(key) or {}, "the catalog's config") for key in ("defaults", "overrides")
            )
            merged = {**defaults, **self._given, **overrides}
            self._merged = {key: str(value) for key, value in merged.items() if value is not None}
        return self._merged

    def get(self, *segments: str, **query: str | None) -> dict[str, Any]:
        options = self.options
        path = "/".join(quote(part, safe="") for part in (options.get("prefix"), *segments) if part)
        return self._request(path, query, options)

    def _request(
        self, path: str, query: Mapping[str, str | None], options: Mapping[str, str]
    ) -> dict[str, Any]:
        url = f"{self._uri}/v1/{path}"
        try:
            response = LimitedSession(self._session, self._server).get(
                url,
                params=query,
                headers=_headers(options),
                # Without this, a .netrc entry for the host would replace the token.
                auth=lambda request: request,
                allow_redirects=False,
            )
        except (requests.RequestException, ValueError) as error:
            fault = f"{url} did not answer ({describe_error(error, _secrets(options))})."
            if isinstance(error, ValueError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConfigurationError(f"{fault} Check uri, and that its certificate is trusted.") from None
            raise UnavailableError(fault) from None
        try:
            body = response.json()
        except (ValueError, RecursionError):
            body = None
        if response.status_code == 200 and isinstance(body, dict):
            return body
        raise self._fault(url, response.status_code, body if isinstance(body, dict) else {}, options)

    def _fault(self, url: str, code: int, body: Mapping[str, Any], options: Mapping[str, str]) -> Exception:
        said = describe_error(Exception(body.get("message") or ""), _secrets(options)).partition(": ")[2]
        fault = f"{url} answered {code}" + (f" ({said})." if said else ".")
        if code in (401, 403):
            return ConfigurationError(f"{fault} Check the token, and that it may read the table.")
        if code in (405, 501):
            return ConfigurationError(f"{fault} This catalog does not offer that part of Paimon's REST API.")
        if code in (408, 429) or code >= 500:
            return UnavailableError(fault)
        fault += " Check that uri is a Paimon REST catalog, without /v1, and that it serves this warehouse."
        # A wrong warehouse or address is also a 404, and must not be waited for like a table.
        if code == 404 and body.get("resourceType") and not url.endswith("/v1/config"):
            missing = _NotFoundError(fault)
            missing.resource = str(body["resourceType"]).upper()
            return missing
        return ConfigurationError(fault)


def _headers(options: Mapping[str, str]) -> dict[str, str]:
    headers = {
        key.removeprefix("header."): value for key, value in options.items() if key.startswith("header.")
    }
    if token := options.get("token"):
        headers["Authorization"] = f"Bearer {token}"
    for name, value in headers.items():
        # Checked here because the HTTP library's own complaint would quote the value.
        if not (value.isascii() and value.isprintable()):
            raise ConfigurationError(
                f"the {name} header would hold a line break or a character outside ASCII. "
                "Check token and the header.* options."
            )
    return headers


def _secrets(options: Mapping[str, str]) -> dict[str, str]:
    # Any header may be a credential, whatever its name.
    return {f"secret {key}" if key.startswith("header.") else key: value for key, value in options.items()}


class RestTable(TableMetadata):
    def __init__(self, catalog: RestMetastore, database: str, table: str, branch: str | None) -> None:
        super().__init__(catalog.cache, database, table, branch)
        self._catalog = catalog
        self._path = ("databases", database, "tables", f"{table}$branch_{branch}" if branch else table)
        self._location = ""
        self._storage: Storage | None = None
        self._storage_until = 0.0

    def latest(self) -> Snapshot | None:
        found = self._get("snapshot").get("snapshot")
        if found is None:
            return None
        return parse_snapshot(as_object(found, _answer("snapshot")).get("snapshot"), _answer("snapshot"))

    def why_missing(self) -> str:
        return f"the {'table or its branch' if self.branch else 'table'} does not exist in the REST catalog"

    def snapshot(self, snapshot_id: int) -> Snapshot | None:
        found = self._get("snapshots", str(snapshot_id)).get("snapshot")
        return (
            None if found is None else parse_snapshot(found, _answer(f"snapshot {snapshot_id}"), snapshot_id)
        )

    def schema(self, at_least: int) -> PaimonSchema:
        table = self._load()
        schema_id = given if type(given := table.get("schemaId")) is int else at_least
        return metadata.parse_schema(table.get("schema"), _answer("schema"), schema_id)

    def ids(self) -> TableIds:
        table = self._load()
        own = name_from("paimon", table.get("id") or [self._location, table.get("createdAt")], self.branch)
        return TableIds(own, own, "rest")

    def next_snapshot(self, consumer_id: str) -> int | None:
        for consumer in _pages(self._get, "consumers"):
            if as_object(consumer, _answer("consumers")).get("consumerId") == consumer_id:
                return metadata.parse_consumer(consumer, _answer(f"consumer {consumer_id!r}"))
        return None

    def tag(self, name: str) -> Snapshot | None:
        found = self._get("tags", name).get("snapshot")
        return None if found is None else parse_snapshot(found, _answer(f"tag {name!r}"))

    def tag_names(self) -> list[str]:
        return [str(name) for name in _pages(self._get, "tags")]

    def location(self) -> str:
        return self._location or str(self._load().get("path") or "")

    def has_table_at(self, location: str) -> bool:
        return False  # The catalog gives no two tables one id.

    def _load(self) -> dict[str, Any]:
        table = self._get()
        if (location := str(table.get("path") or "")) != self._location:
            self._location, self._storage = location, None
        return table

    def with_storage(self, use: Callable[[Storage, str], T]) -> T:
        storage = self._storage
        if storage is None or time.time() >= self._storage_until:
            storage = self._storage = self._open_storage()
        try:
            return use(storage, "")
        except ConfigurationError:
            self._storage = None
            raise

    def _open_storage(self) -> Storage:
        options, self._storage_until = dict(self._catalog.options), float("inf")
        if options.get("data-token.enabled", "").lower() == "true":
            vended = self._get("token")
            options |= {k: str(v) for k, v in as_object(vended.get("token"), _answer("token")).items()}
            # Paimon's Java classes and its OpenAPI file name it differently.
            expires = vended.get("expiresAtMillis", vended.get("expiresAt"))
            self._storage_until = (expires / 1000 if isinstance(expires, int) else 0) - _TOKEN_MARGIN
        return open_storage(self.location(), options, ArrowStorage)

    def _get(self, *segments: str, **query: str | None) -> dict[str, Any]:
        """Empty when the snapshot or tag asked for does not exist."""
        try:
            return self._catalog.get(*self._path, *segments, **query)
        except _NotFoundError as error:
            if error.resource in ("SNAPSHOT", "TAG"):
                return {}
            if error.resource in ("DATABASE", "TABLE", "BRANCH"):
                raise TableNotFoundError(self.why_missing()) from None
            raise


def _answer(what: str) -> str:
    return f"the REST catalog's answer for {what}"


def _pages(get: Callable[..., dict[str, Any]], kind: str) -> Iterator[object]:
    token = None
    for _ in range(_MAX_PAGES):
        page = get(kind, pageToken=token)
        items = page.get(kind) or []
        if not isinstance(items, list):
            raise malformed(_answer(kind), "is not a list")
        yield from items
        token = page.get("nextPageToken")
        if not token or not items:
            return
    raise malformed(_answer(kind), f"has more than {_MAX_PAGES} pages")
