"""The Hive Metastore. pyiceberg's client has one transport, on which threads get each other's answers."""

import threading
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

from hive_metastore.ThriftHiveMetastore import Client
from pyiceberg.catalog import hive
from pyiceberg.utils.properties import property_as_bool
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport import TSocket, TTransport

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.remote.limits import Limits


class _Connections(threading.local):
    """Each ``with`` block gets a connection of its own, to the first server that accepts one."""

    def __init__(self, properties: dict[str, str]) -> None:
        self._properties = properties
        self._limits = Limits().from_options(properties)
        self._servers = [urlsplit(uri.strip()) for uri in properties["uri"].split(",")]
        if not all(server.hostname and server.port for server in self._servers):
            raise ConfigurationError("the Metastore's uri lacks a host or a port. Write thrift://host:9083.")
        self._open: list[ExitStack] = []

    def __enter__(self) -> Any:
        with ExitStack() as cleanup:
            client = Client(TBinaryProtocol(self._connect(cleanup)))
            if ugi := self._properties.get("ugi"):
                client.set_ugi(*ugi.split(":"))
            self._open.append(cleanup.pop_all())
        return client

    def __exit__(self, *_: object) -> None:
        self._open.pop().close()

    def _connect(self, cleanup: ExitStack) -> Any:
        for server in self._servers:
            socket = TSocket.TSocket(server.hostname, server.port)
            cleanup.callback(socket.close)
            socket.setTimeout(self._limits.connect * 1000)
            try:
                socket.open()
                break
            except TTransport.TTransportException:
                if server is self._servers[-1]:
                    raise
        socket.setTimeout(self._limits.read * 1000)
        if not property_as_bool(self._properties, hive.HIVE_KERBEROS_AUTH, False):
            return TTransport.TBufferedTransport(socket)
        service = self._properties.get(hive.HIVE_KERBEROS_SERVICE_NAME, "hive")
        transport = TTransport.TSaslClientTransport(socket, host=server.hostname, service=service)
        cleanup.callback(transport.close)
        transport.open()
        return transport


class HiveCatalog(hive.HiveCatalog):
    @staticmethod
    def _create_hive_client(properties: dict[str, str]) -> Any:
        return _Connections(properties)
