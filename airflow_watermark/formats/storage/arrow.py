"""Object stores and HDFS through pyarrow, with Paimon's storage options, which are Hadoop's."""

from collections.abc import Callable
from datetime import timedelta
from typing import IO, Any

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.storage.base import Options, Storage, describe_fault, split_url
from airflow_watermark.model.times import parse_duration

#: Seconds. A poll reads a few small files, so a slow answer is an outage.
CONNECT_TIMEOUT = 5.0
READ_TIMEOUT = 15.0


class ArrowStorage(Storage):
    def __init__(self, location: str, options: Options, remote: type[Storage]) -> None:
        super().__init__(location, options, remote)
        scheme, authority, path = split_url(location, _STORES)
        from pyarrow import ArrowException, fs

        try:
            self._system, bucket = _STORES[scheme](fs, authority, options)
        except ConfigurationError:
            raise
        except (ArrowException, ImportError, OSError, TypeError, ValueError) as error:
            raise ConfigurationError(
                f"{location!r} could not be opened ({describe_fault(error, options)}). "
                "Check its storage options."
            ) from None
        self._fs, self._root = fs, bucket + path

    def _open(self, path: str, size: int | None) -> IO[bytes]:
        stream: IO[bytes] = self._system.open_input_file(self._path(path))
        return stream

    def _names(self, path: str) -> list[str]:
        found = self._system.get_file_info(self._fs.FileSelector(self._path(path), allow_not_found=True))
        return [entry.base_name for entry in found]

    def _modified_at(self, path: str) -> int | None:
        nanos: int | None = self._system.get_file_info(self._path(path)).mtime_ns
        return nanos and nanos // 10**6

    def _is_directory(self, path: str) -> bool:
        return bool(self._system.get_file_info(self._path(path)).type == self._fs.FileType.Directory)

    def _path(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")


def parse_span(value: str, what: str) -> int:
    """Milliseconds in a duration option. Paimon and Hadoop read a bare number as milliseconds."""
    return parse_duration(f"{value} ms" if value.strip().isdigit() else value, what=what)


def _section(options: Options, *prefixes: str) -> dict[str, str]:
    """The options under any of the prefixes. Paimon takes ``access-key`` and ``access.key`` alike."""
    return {
        key.lower().removeprefix(prefix).replace("-", "."): value
        for prefix in prefixes
        for key, value in options.items()
        if key.lower().startswith(prefix)
    }


def _s3(fs: Any, bucket: str, options: Options) -> tuple[Any, str]:
    return _s3_system(fs, _section(options, "fs.s3a.", "s3a.", "s3.")), bucket


def _oss(fs: Any, bucket: str, options: Options) -> tuple[Any, str]:
    oss = _section(options, "fs.oss.")
    if "endpoint" not in oss:
        raise ConfigurationError("an oss:// warehouse needs fs.oss.endpoint. Add it to the options.")
    names = {"accesskeyid": "access.key", "accesskeysecret": "secret.key", "securitytoken": "session.token"}
    s3 = {names.get(key, key): value for key, value in oss.items()}
    return _s3_system(fs, s3 | {"path.style.access": "false"}), bucket


def _s3_system(fs: Any, s3: Options) -> Any:
    def seconds(key: str, default: float) -> float:
        return (parse_span(s3[key], f"s3.{key}") / 1000 if key in s3 else 0) or default

    if ("access.key" in s3) != ("secret.key" in s3):
        raise ConfigurationError(
            "only one of the access key and the secret key is set. Set both, or neither."
        )
    return fs.S3FileSystem(
        access_key=s3.get("access.key"),
        secret_key=s3.get("secret.key"),
        session_token=s3.get("session.token"),
        role_arn=s3.get("assumed.role.arn"),
        anonymous="Anonymous" in s3.get("aws.credentials.provider", "") and "access.key" not in s3,
        region=s3.get("endpoint.region") or s3.get("region"),
        endpoint_override=s3.get("endpoint", "").rstrip("/") or None,
        scheme="http" if s3.get("connection.ssl.enabled", "").lower() == "false" else None,
        force_virtual_addressing=s3.get("path.style.access", "").lower() == "false",
        connect_timeout=seconds("connection.establish.timeout", CONNECT_TIMEOUT),
        request_timeout=seconds("connection.timeout", READ_TIMEOUT),
        # Callers retry with their own backoff, and a poller's thread should not be held meanwhile.
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def _gcs(fs: Any, bucket: str, options: Options) -> tuple[Any, str]:
    gs = _section(options, "fs.gs.", "gs.")
    if "auth.service.account.json.keyfile" in gs:
        raise ConfigurationError(
            "gs.auth.service.account.json.keyfile is not supported. Remove it, and name the file in the "
            "GOOGLE_APPLICATION_CREDENTIALS environment variable."
        )
    scheme, _, endpoint = gs.get("storage.root.url", "").rstrip("/").rpartition("://")
    system = fs.GcsFileSystem(
        anonymous=gs.get("auth.type", "").upper() == "UNAUTHENTICATED",
        project_id=gs.get("project.id"),
        scheme=scheme or None,
        endpoint_override=endpoint or None,
        retry_time_limit=timedelta(seconds=READ_TIMEOUT),
    )
    return system, bucket


def _azure(fs: Any, authority: str, options: Options) -> tuple[Any, str]:
    container, _, host = authority.partition("@")
    if not host:
        raise ConfigurationError(
            f"{authority!r} names no storage account. Write abfs://<container>@<account>.dfs.core.windows.net/."
        )
    account, azure = host.partition(".")[0], _section(options, "fs.azure.", "azure.")
    own = (value for key, value in azure.items() if key.startswith(f"account.key.{account}."))
    return fs.AzureFileSystem(account, account_key=next(own, azure.get("account.key"))), container


def _hdfs(fs: Any, authority: str, options: Options) -> tuple[Any, str]:
    host, _, port = authority.partition(":")
    return fs.HadoopFileSystem(host or "default", int(port or 0)), ""


_STORES: dict[str, Callable[[Any, str, Options], tuple[Any, str]]] = {
    "s3": _s3,
    "s3a": _s3,
    "oss": _oss,
    "gs": _gcs,
    "abfs": _azure,
    "abfss": _azure,
    "hdfs": _hdfs,
}
