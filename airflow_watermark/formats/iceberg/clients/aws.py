"""Glue and DynamoDB. boto3's clients are thread-safe, and each catalog has a session of its own."""

from typing import Any

from botocore.config import Config
from botocore.exceptions import ConnectTimeoutError, ReadTimeoutError
from botocore.session import Session
from pyiceberg.catalog import BOTOCORE_SESSION, dynamodb, glue

from airflow_watermark.remote.limits import Limits


class GlueCatalog(glue.GlueCatalog):
    def __init__(self, name: str, **properties: Any) -> None:
        super().__init__(name, **_with_session(properties))
        del self.properties[BOTOCORE_SESSION]


class DynamoDbCatalog(dynamodb.DynamoDbCatalog):
    def __init__(self, name: str, **properties: Any) -> None:
        super().__init__(name, **_with_session(properties))
        del self.properties[BOTOCORE_SESSION]


def _with_session(properties: dict[str, Any]) -> dict[str, Any]:
    limits, session = Limits().from_options(properties), Session()
    session.set_default_client_config(Config(connect_timeout=limits.connect, read_timeout=limits.read))
    session.register("needs-retry", _give_up_on_silence)
    return {BOTOCORE_SESSION: session, **properties}


def _give_up_on_silence(caught_exception: Exception | None = None, **_: Any) -> None:
    """Ten retries suit throttling, but would make the time limit eleven times as long."""
    if isinstance(caught_exception, ConnectTimeoutError | ReadTimeoutError):
        raise caught_exception
