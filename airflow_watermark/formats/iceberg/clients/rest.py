"""The REST catalog."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from pyiceberg import exceptions
from pyiceberg.catalog import rest
from pyiceberg.catalog.rest import auth
from pyiceberg.catalog.rest.response import _handle_non_200_response
from pyiceberg.catalog.rest.scan_planning import StorageCredential
from pyiceberg.io import FileIO
from pyiceberg.typedef import EMPTY_DICT, Properties
from requests import HTTPError, Response, Session

from airflow_watermark._decoders import json_decoder
from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata, LoadedTable
from airflow_watermark.remote.http import LimitedSession, Server
from airflow_watermark.remote.limits import Limits


class RestCatalog(rest.RestCatalog):
    def __init__(self, name: str, **properties: Any) -> None:
        self._server = Server(Limits().from_options(properties))
        super().__init__(name, **properties)

    @property
    def _session(self) -> Session:
        """A new one for each request: a commit writes its table's token into the session's headers."""
        return LimitedSession(self._model_session, self._server)

    @_session.setter
    def _session(self, session: Session) -> None:
        self._model_session = session

    def _create_session(self) -> Session:
        session = super()._create_session()
        if isinstance(manager := self._auth_manager, auth.OAuth2AuthManager):
            manager.token_provider = _TokenProvider(manager.token_provider, self._server)
        return LimitedSession(session, self._server)

    def _create_legacy_oauth2_auth_manager(self, session: Session) -> auth.AuthManager:
        return super()._create_legacy_oauth2_auth_manager(LimitedSession(session, self._server))

    def _load_file_io(self, properties: Properties = EMPTY_DICT, location: str | None = None) -> FileIO:
        if {**self.properties, **properties}.get("s3.signer") == "S3V4RestSigner":
            from airflow_watermark.formats.iceberg.clients.signer import SIGNER

            properties = {**properties, "s3.signer": SIGNER}
        return super()._load_file_io(properties, location)


class _TokenProvider(auth.OAuth2TokenProvider):
    """pyiceberg's own asks for its token with no timeout, while it holds a lock."""

    def __init__(self, original: auth.OAuth2TokenProvider, server: Server) -> None:
        vars(self).update(vars(original))
        self._server = server

    def _refresh_token(self) -> None:
        with LimitedSession(Session(), self._server) as session:
            response = session.post(
                self.token_url,
                data={"grant_type": "client_credentials", "scope": self.scope or None},
                headers={"Authorization": self._client_secret_header},
            )
        _raise_for_status(response, {400: exceptions.OAuthError, 401: exceptions.OAuthError})
        granted = response.json()
        lifetime = granted.get("expires_in", self.expires_in) or 0
        self._token = granted["access_token"]
        self._expires_at = int(time.monotonic() + lifetime - self.refresh_margin)


class TableAnswer(msgspec.Struct, rename="kebab"):
    """A catalog's answer, with the metadata left unparsed."""

    metadata: msgspec.Raw
    metadata_location: str | None = None
    config: dict[str, Any] | None = None
    storage_credentials: list[dict[str, Any]] | None = None
    etag: str | None = None

    def parsed(self) -> IcebergMetadata:
        return IcebergMetadata(bytes(self.metadata), self.metadata_location or "in the catalog's answer")

    def file_io(self, catalog: rest.RestCatalog, metadata: IcebergMetadata) -> Callable[[], FileIO]:
        vended = [StorageCredential(**one) for one in self.storage_credentials or []]
        credentials = catalog._resolve_storage_credentials(vended, self.metadata_location)
        options = {**metadata.properties, **(self.config or {}), **credentials}
        return partial(catalog._load_file_io, options, self.metadata_location)


def fetch_table(
    catalog: Any, name: str, *, etag: str | None = None, credentials: bool = False
) -> TableAnswer | None:
    """None if ``etag`` is still current."""
    url = catalog.url(rest.Endpoints.load_table, prefixed=True, **catalog._split_identifier_for_path(name))
    # None removes a header that the session has.
    headers = {"If-None-Match": etag} | ({} if credentials else {"X-Iceberg-Access-Delegation": None})
    response = _request(catalog, "GET", url, params={"snapshots": "all"}, headers=headers)
    if etag and response.status_code == 304:
        return None
    _raise_for_status(response, {404: exceptions.NoSuchTableError})
    return _table_answer(response)


def update_table(
    table: LoadedTable, requirements: Sequence[object], updates: Sequence[object]
) -> TableAnswer:
    """Not through pyiceberg, which fails on an answer that has anything it does not know."""
    catalog: Any = table.catalog
    *namespace, name = table.name.split(".")
    path = catalog._split_identifier_for_path(table.name)
    identifier = {"namespace": namespace, "name": name}
    response = _request(
        catalog,
        "POST",
        catalog.url(rest.Endpoints.update_table, prefixed=True, **path),
        json={"identifier": identifier, "requirements": requirements, "updates": updates},
        headers={"Authorization": f"Bearer {table.token}"} if table.token else {},
    )
    unknown = dict.fromkeys((500, 502, 504), exceptions.CommitStateUnknownException)
    _raise_for_status(response, {409: exceptions.CommitFailedException, **unknown})
    return _table_answer(response)


def _request(catalog: Any, method: str, url: str, **arguments: Any) -> Response:
    response: Response = catalog._session.request(method, url, **arguments)
    if response.status_code in (401, 419):
        catalog._refresh_token()
        response = catalog._session.request(method, url, **arguments)
    return response


def _table_answer(response: Response) -> TableAnswer:
    try:
        answer = json_decoder(TableAnswer).decode(response.content)
    except msgspec.DecodeError:
        # The address has answered as a catalog before, so this should pass.
        raise UnavailableError(
            "the catalog's answer is not a table. A proxy may have cut it short or sent its own page."
        ) from None
    answer.etag = response.headers.get("ETag")
    return answer


def _raise_for_status(response: Response, errors: dict[int, type[Exception]]) -> None:
    try:
        response.raise_for_status()
    except HTTPError as error:
        _handle_non_200_response(error, errors)
