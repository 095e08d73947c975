"""Sorts the errors of catalogs and storage into passing and lasting ones."""

import errno
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pydantic
from pyiceberg import exceptions as iceberg
from sqlalchemy.exc import ArgumentError, OperationalError

from airflow_watermark.exceptions import (
    ConfigurationError,
    MalformedStateError,
    TableNotFoundError,
    UnavailableError,
    WatermarkError,
    prefixed,
)
from airflow_watermark.model.text import describe_error

_REFUSED = (iceberg.UnauthorizedError, iceberg.ForbiddenError, iceberg.OAuthError, PermissionError)
#: By name, because botocore is optional.
_REFUSED_CLASSES = {"NoCredentialsError", "PartialCredentialsError", "NoRegionError"}
_REFUSED_CODES = {
    *(errno.EACCES, errno.EPERM, errno.EROFS),
    *("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_READONLY_DIRECTORY", "SQLITE_PERM", "SQLITE_AUTH"),
    *("42501", "25006"),  # PostgreSQL: insufficient privilege, and a read-only transaction.
    *("AccessDenied", "AccessDeniedException", "UnrecognizedClientException"),
    *("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidSignatureException"),
}
# These have no code: libpq's failures to connect, and the errors of Arrow's S3 client.
_POSTGRES_REFUSED = re.compile(
    r"password authentication failed|permission denied for|database \S+ does not exist"
)
_ARROW_REFUSED = re.compile(r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH)")
_WRONG_NAME = (iceberg.BadRequestError, iceberg.NoSuchIdentifierError)
_NOT_ICEBERG = (iceberg.NoSuchIcebergTableError, iceberg.NoSuchPropertyException)


@contextmanager
def translated(name: str, options: Mapping[str, object], *, opening: bool = False) -> Iterator[None]:
    """Turn any error into one of ours that names the table and holds none of the secrets in ``options``.

    The original is not chained, as a traceback would print it. What is not known to last is taken
    as passing: that only makes a sensor wait. While ``opening`` a catalog, a bad value is the connection's.
    """
    try:
        yield
    except WatermarkError as error:
        if str(error).startswith((f"{name}: ", f"{name} does not exist")):
            raise
        raise prefixed(name, error) from None
    except Exception as error:
        raise _classify(name, error, describe_error(error, options), opening) from None


def is_refused_write(error: Exception) -> bool:
    """Whether the catalog or storage turned a commit down for good, for its rights or its content."""
    if isinstance(error, iceberg.BadRequestError | NotImplementedError):
        return True
    response = getattr(error.__cause__, "response", None)
    return _is_refused(error) or getattr(response, "status_code", None) in (405, 406, 422)


def _is_refused(error: BaseException) -> bool:
    if (
        isinstance(error, _REFUSED)
        or type(error).__name__ in _REFUSED_CLASSES
        or _code(error) in _REFUSED_CODES
    ):
        return True
    if isinstance(error, OperationalError) and _POSTGRES_REFUSED.search(str(error.orig)):
        return True
    if isinstance(error, OSError) and _ARROW_REFUSED.search(str(error)):
        return True
    return error.__cause__ is not None and _is_refused(error.__cause__)


def _code(error: BaseException) -> object:
    """What the operating system, a database driver or botocore calls this error."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("Error", {}).get("Code")
    codes = (getattr(error, key, None) for key in ("errno", "sqlite_errorname", "pgcode", "sqlstate"))
    return next(filter(None, codes), None)


def _classify(name: str, error: Exception, detail: str, opening: bool) -> WatermarkError:
    if isinstance(error, iceberg.NotInstalledError | ImportError):
        return ConfigurationError(
            f"{name}: support for this catalog or storage is not installed ({detail}). Install the extra "
            "for it, as in pip install 'airflow-provider-watermark[glue]'; the others are "
            "hive, postgres, sqlite, s3, gcs and adls."
        )
    if _is_refused(error):
        return ConfigurationError(
            f"{name}: access was refused ({detail}). Check the connection's address, credentials and rights."
        )
    if isinstance(error, _NOT_ICEBERG):
        return ConfigurationError(f"{name}: it is not an Iceberg table ({detail}). Check the name.")
    if isinstance(error, (*_WRONG_NAME, ArgumentError)) or (opening and isinstance(error, ValueError)):
        return ConfigurationError(
            f"{name}: the catalog or table cannot be used ({detail}). Check the connection and the name."
        )
    if isinstance(error, RecursionError):
        return MalformedStateError(f"{name}: its metadata has JSON that is nested too deeply to be read.")
    if fault := _metadata_fault(error):
        return ConfigurationError(f"{name}: pyiceberg cannot read the table's metadata: {fault}.")
    if isinstance(error, iceberg.ValidationError | NotImplementedError | ValueError):
        return ConfigurationError(f"{name}: pyiceberg cannot use this table ({detail}).")
    if isinstance(error, FileNotFoundError):
        return UnavailableError(
            f"{name}: a file of the table is missing ({detail}). Restore it, if this lasts."
        )
    if isinstance(error, iceberg.NoSuchTableError | iceberg.NoSuchNamespaceError):
        return TableNotFoundError(
            f"{name} does not exist. Check the name; a SQL catalog also scopes tables by catalog_name."
        )
    return UnavailableError(f"{name}: the catalog or storage failed ({detail}).")


def _metadata_fault(error: Exception) -> str | None:
    invalid = error.__cause__ if isinstance(error, iceberg.ValidationError) else error
    if not isinstance(invalid, pydantic.ValidationError):
        return None
    # Only the place and the rule are quoted: the input may hold a REST catalog's storage credentials.
    first = invalid.errors(include_input=False)[0]
    return f"{first['msg'][:200]} (at {'.'.join(map(str, first['loc']))[:200] or 'the top'})"
