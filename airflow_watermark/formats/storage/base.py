"""The files under one directory, and which of a storage's faults pass and which last."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple, TypeVar
from urllib.parse import unquote

from airflow_watermark.exceptions import (
    ConfigurationError,
    MalformedStateError,
    UnavailableError,
    WatermarkError,
    prefixed,
)
from airflow_watermark.model.tables import is_location
from airflow_watermark.model.text import describe_error

T = TypeVar("T")
Options = Mapping[str, str]

# pyarrow reports every remote fault as OSError, and obstore a failed listing as a generic error, so only
# the text tells a refusal from an outage. A redirect is S3's answer in the wrong region.
_REFUSED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|ExpiredToken|InvalidToken|PERMISSION_DENIED"
    r"|UNAUTHENTICATED|AuthenticationFailed|AuthorizationPermissionMismatch|AuthorizationFailure"
    r"|^(?:Permission|PermissionDenied|Unauthenticated)Error|(?:HTTP status|status code:) (?:301|40[013])"
    r"|configured region is|redirect without LOCATION"
)
#: obstore appends a dump of Rust values. S3 follows its message with the token and headers that it was sent.
_DUMP = re.compile(r"( Debug source:|</Message>).*")
_SAME_STORE = {"s3a": "s3", **dict.fromkeys(("abfs", "abfss", "azure", "adl"), "az")}


class Storage(ABC):
    """Paths are relative to ``location``. What is absent is None or empty; a fault is never either.

    ``remote`` opens URLs. Each format has its own, as it takes the options of that format's writers.
    """

    def __init__(self, location: str, options: Options, remote: "type[Storage]") -> None:
        self.location = location
        self._options = options
        self._remote = remote

    def at(self, location: str) -> "Storage":
        """Another directory, with the same options."""
        return open_storage(location, self._options, self._remote)

    def read(self, path: str) -> bytes | None:
        return self._attempt(self._read, path)

    def read_all(self, paths: Iterable[str]) -> Iterator[bytes | None]:
        return map(self.read, paths)

    def open(self, path: str, size: int | None = None) -> IO[bytes]:
        """A seekable stream. ``path`` may also be a whole location. Raises ``FileNotFoundError``."""
        if is_location(path):
            directory, _, name = path.rpartition("/")
            if isinstance(other := self.at(directory), LocalStorage) and not isinstance(self, LocalStorage):
                raise MalformedStateError(f"The data file {path} is on its writer's disk. Check the writer.")
            return other.open(name, size)
        if (stream := self._attempt(lambda path: self._open(path, size), path)) is None:
            raise FileNotFoundError(path)
        return stream

    def names(self, path: str) -> list[str]:
        """The files and directories in a directory."""
        return self._attempt(self._names, path) or []

    def exists(self) -> bool:
        return bool(self._attempt(self._is_directory, ""))

    def modified_at(self, path: str) -> int | None:
        """In epoch ms."""
        return self._attempt(self._modified_at, path)

    def numbered(self, directory: str, after: str = "") -> Iterator[str]:
        """The names that begin with a digit and sort after ``after``, in order."""
        return iter(sorted(name for name in self.names(directory) if name > after and name[0].isdigit()))

    def fingerprints(self, directory: str, *names: str) -> list[object]:
        """For files whose names sort close together, in order: what changes when each does, or None."""
        return [self._attempt(self._fingerprint, f"{directory}/{name}") for name in names]

    def _attempt(self, action: Callable[[str], T], path: str) -> T | None:
        with suppress(FileNotFoundError, NotADirectoryError), self._faults(path):
            return action(path)
        return None

    @contextmanager
    def _faults(self, path: str) -> Iterator[None]:
        """The original is not chained, as a traceback would print it. What is not known to last passes."""
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise
        except Exception as error:
            fault = f"{self.location}/{path} could not be read ({describe_fault(error, self._options)})."
            if _REFUSED.search(f"{type(error).__name__} {error}"):
                raise ConfigurationError(
                    f"{fault} Check the credentials and the region, and that they may both read and list."
                ) from None
            if "status code: 404" in str(error):
                raise ConfigurationError(f"{fault} Its bucket does not exist: check the URL.") from None
            if isinstance(error, ValueError | IsADirectoryError):
                raise ConfigurationError(f"{fault} Check the path.") from None
            raise UnavailableError(f"the storage failed: {fault}") from None

    def _read(self, path: str) -> bytes:
        with self._open(path, None) as file:
            return bytes(file.read())

    def _is_directory(self, path: str) -> bool:
        return bool(self._names(path))

    def _fingerprint(self, path: str) -> object:
        return self._modified_at(path)

    @abstractmethod
    def _open(self, path: str, size: int | None) -> IO[bytes]: ...

    @abstractmethod
    def _names(self, path: str) -> list[str]: ...

    @abstractmethod
    def _modified_at(self, path: str) -> int | None: ...


class LocalStorage(Storage):
    """Without pyarrow, which would cost a triggerer 100 MB."""

    def _open(self, path: str, size: int | None) -> IO[bytes]:
        return open(f"{self.location}/{path}", "rb")

    def _names(self, path: str) -> list[str]:
        return os.listdir(f"{self.location}/{path}")

    def _modified_at(self, path: str) -> int:
        return os.stat(f"{self.location}/{path}").st_mtime_ns // 10**6

    def _is_directory(self, path: str) -> bool:
        # Not isdir, which would take a refusal for absence. The trailing slash rules out a file.
        return bool(os.stat(f"{self.location}/{path}"))

    def _fingerprint(self, path: str) -> object:
        found = os.stat(f"{self.location}/{path}")
        return found.st_ino, found.st_size, found.st_ctime_ns


def open_storage(location: str, options: Options, remote: type[Storage]) -> Storage:
    """Checks the location and the options, and reads nothing."""
    location = _without_file_scheme(location)
    return (LocalStorage if os.path.isabs(location) else remote)(location.rstrip("/"), options, remote)


def split_url(location: str, schemes: Iterable[str]) -> tuple[str, str, str]:
    """Its scheme, which must be one of these, its bucket or host, and its path."""
    # Messages quote the location, and a query is where a signed URL keeps its token.
    if re.search(r"://[^/]*:.*@|\?.*=", location):
        raise ConfigurationError("the URL holds a password or a query. Give credentials as options instead.")
    match = re.fullmatch(r"(\w+)://([^/]*)(.*)", location)
    if match is None or match[1].lower() not in schemes:
        raise ConfigurationError(
            f"{location!r} is not a location that can be read. Use an absolute path, or a URL that "
            f"begins file:///, {', '.join(f'{scheme}://' for scheme in schemes)}."
        )
    return match[1].lower(), match[2], match[3]


class Address(NamedTuple):
    """A directory, however its path or URL is spelt."""

    #: Empty on local disk.
    store: str
    path: str
    #: Azure's, where the URL names it.
    account: str = ""

    @classmethod
    def of(cls, location: str) -> "Address":
        match = re.fullmatch(r"(\w+)://([^/@]*)(?:@([^/.]*)[^/]*)?(.*)", _without_file_scheme(location))
        if match is None:
            return cls("", os.path.realpath(_without_file_scheme(location)))
        path = "/".join(filter(None, [match[2], *unquote(match[4]).split("/")]))
        return cls(_SAME_STORE.get(match[1].lower(), match[1].lower()), path, match[3] or "")

    def is_same(self, other: "Address") -> bool:
        if not self.store and not other.store:
            with suppress(OSError):
                return os.path.samefile(self.path, other.path)  # It may be mounted twice.
        return self[:2] == other[:2] and len({self.account, other.account} - {""}) < 2


def _without_file_scheme(location: str) -> str:
    if match := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", location, re.I):
        # Hadoop takes the path literally, while Python's as_uri() escapes it.
        return match[1] if os.path.exists(match[1]) else unquote(match[1])
    return location


def describe_fault(error: Exception, options: Options) -> str:
    return _DUMP.sub("", describe_error(error, options))


@contextmanager
def table_faults(name: str, options: Options) -> Iterator[None]:
    """Names the table in every error."""
    try:
        yield
    except WatermarkError as error:
        if str(error).startswith((f"{name}: ", f"{name} does not exist", f"Paimon table {name!r}")):
            raise
        raise prefixed(name, error) from None
    except OSError as error:  # From a file, once it is open.
        raise UnavailableError(f"{name}: the storage failed ({describe_fault(error, options)}).") from None
