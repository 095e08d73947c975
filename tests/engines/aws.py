"""moto's emulation of S3 and Glue, on loopback."""

import threading
from contextlib import contextmanager
from unittest.mock import patch

import boto3
from moto.core.exceptions import JsonRESTError
from moto.glue.responses import GlueResponse
from moto.server import ThreadedMotoServer

from demo.processes import free_port

_update_table, _updating = GlueResponse.update_table, threading.Lock()


def _update_table_if_unchanged(self):
    """Glue refuses an update whose `VersionId` is stale, and Iceberg relies on that. moto ignores it."""
    with _updating:
        name = self._get_param("TableInput")["Name"]
        current = self.glue_backend.get_table(self._get_param("DatabaseName"), name).as_dict()["VersionId"]
        if self._get_param("VersionId") not in (None, current):
            raise JsonRESTError("ConcurrentModificationException", "The table has a newer version.")
        return _update_table(self)


@contextmanager
def emulated_aws(bucket):
    """Yields the endpoint."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    with patch.object(GlueResponse, "update_table", _update_table_if_unchanged):
        server.start()
        try:
            boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket=bucket)
            yield endpoint
        finally:
            server.stop()
