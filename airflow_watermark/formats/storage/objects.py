"""S3, GCS and Azure, with the storage options of ``deltalake``.

They are reached through obstore, which binds the same Rust library. The file system of ``deltalake``
cannot list from a given name, and stops every Python thread while it waits for a listing.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import lru_cache
from itertools import chain, islice, takewhile
from typing import IO, Any
from urllib.parse import unquote

from obstore.exceptions import BaseError
from obstore.store import from_url

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.storage.base import Options, Storage, describe_fault, split_url
from airflow_watermark.remote.limits import TIMEOUT_OPTION, Limits

_SCHEMES = ("s3", "s3a", "gs", "az", "azure", "adl", "abfs", "abfss")
#: Callers retry with their own backoff, and a poller's thread should not be held meanwhile.
_RETRIES: Any = {"max_retries": 1, "retry_timeout": timedelta(seconds=5)}
_PARALLEL_READS = 8

_CLIENT_OPTIONS = {
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "timeout", "user_agent"),
    *("http1_only", "http2_only", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
}
#: These mean something only to the writer of ``deltalake``, whose options users will copy.
_WRITER_OPTIONS = (
    *("aws_s3_allow_unsafe_rename", "aws_s3_locking_provider", "delta_dynamo_", "aws_ec2_metadata_"),
    *("max_retries", "retry_timeout", "backoff_config.", "object_store_concurrency_limit"),
)


class ObjectStorage(Storage):
    def __init__(self, location: str, options: Options, remote: type[Storage]) -> None:
        super().__init__(location, options, remote)
        scheme, bucket, path = split_url(location, _SCHEMES)
        self._store = _connect(f"{scheme}://{bucket}", frozenset(options.items()))
        self._root = "".join(f"{unquote(part)}/" for part in path.split("/") if part)
        # S3 Express buckets list in no order.
        self._ordered = not bucket.endswith("--x-s3")

    def read_all(self, paths: Iterable[str]) -> Iterator[bytes | None]:
        paths = iter(paths)
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            while batch := list(islice(paths, _PARALLEL_READS)):
                yield from pool.map(self.read, batch)

    def numbered(self, directory: str, after: str = "") -> Iterator[str]:
        return (name for name, _ in self._list(directory, after))

    def fingerprints(self, directory: str, *names: str) -> list[object]:
        found = dict(takewhile(lambda item: item[0] <= names[-1], self._list(directory, names[0][:-1])))
        return [found.get(name) for name in names]

    def _read(self, path: str) -> bytes:
        return bytes(self._store.get(self._root + path).bytes())

    def _open(self, path: str, size: int | None) -> IO[bytes]:
        def fetch(start: int, end: int) -> Any:
            with self._faults(path):
                return self._store.get_range(self._root + path, start=start, end=end)

        return io.BufferedReader(_RangeReader(fetch, size or self._store.head(self._root + path)["size"]))

    def _names(self, path: str) -> list[str]:
        found = self._store.list_with_delimiter(self._root + path)
        keys = [*found["common_prefixes"], *(item["path"] for item in found["objects"])]
        return [key.rpartition("/")[2] for key in keys]

    def _modified_at(self, path: str) -> int:
        return int(self._store.head(self._root + path)["last_modified"].timestamp() * 1000)

    def _list(self, directory: str, after: str) -> Iterator[tuple[str, object]]:
        """Pages are fetched only as they are needed, and the log's own subdirectories come last."""
        prefix = f"{self._root}{directory}/"
        with self._faults(directory):
            pages = self._store.list(prefix, offset=prefix + (after or "0"), chunk_size=10)
            found: Iterable[tuple[str, object]] = (
                (item["path"].removeprefix(prefix), (item["e_tag"], item["size"], item["last_modified"]))
                for item in chain.from_iterable(pages)
            )
            yield from takewhile(lambda item: item[0][0].isdigit(), found if self._ordered else sorted(found))


@lru_cache(maxsize=64)
def _connect(bucket: str, options: frozenset[tuple[str, str]]) -> Any:
    """The tables in a bucket share one client, with its connections and its fetched credentials."""
    config, client = _split(dict(options))
    try:
        return from_url(bucket, config=config, client_options=client, retry_config=_RETRIES)
    except (BaseError, TypeError, ValueError) as error:
        raise ConfigurationError(
            f"The storage options cannot be used ({describe_fault(error, dict(options))}). Correct them."
        ) from None


def _split(options: Options) -> tuple[Any, Any]:
    """The store's options, and those of its HTTP client."""
    config, limits = {}, Limits().from_options(options)
    client = {"connect_timeout": f"{limits.connect * 1000:.0f}ms", "timeout": f"{limits.read * 1000:.0f}ms"}
    if "AWS_ALLOW_HTTP" in os.environ:
        client["allow_http"] = os.environ["AWS_ALLOW_HTTP"]
    for key, value in options.items():
        name = key.lower()
        bare = name.removeprefix("aws_").removeprefix("azure_").removeprefix("google_")
        if bare in _CLIENT_OPTIONS:
            client[bare] = value
        elif name != TIMEOUT_OPTION and not name.startswith(_WRITER_OPTIONS):
            config[name] = value
    return config, client


class _RangeReader(io.RawIOBase):
    """One object as a seekable file."""

    def __init__(self, fetch: Callable[[int, int], Any], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        data = memoryview(self._fetch(self._position, end))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
