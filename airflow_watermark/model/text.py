"""Bounds on text that others wrote: how much of it is read, and how much an error quotes."""

import re
import reprlib
from collections.abc import Mapping
from urllib.parse import unquote

from airflow_watermark.exceptions import ConfigurationError

#: What Java's ``long`` holds.
MIN_LONG, MAX_LONG = -(2**63), 2**63 - 1

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT.maxlevel = 2


def quote(value: object) -> str:
    """``repr``, cut to fit on a line."""
    return _SHORT.repr(value)[:100]


def limited_text(value: object, limit: int, *, what: str) -> str:
    """``str(value)``, if it has at most ``limit`` characters."""
    if len(text := str(value)) > limit:
        raise ConfigurationError(
            f"{what} {quote(value)} has {len(text):,} characters, and the limit is {limit:,}. Shorten it."
        )
    return text


def parse_long(text: str) -> int:
    """A 64-bit integer. Raises ValueError for any other text."""
    if not re.fullmatch(r"[-+]?[0-9]{1,19}", text.strip()) or not MIN_LONG <= int(text) <= MAX_LONG:
        raise ValueError(f"{quote(text)} is not a 64-bit integer")
    return int(text)


_SENSITIVE = re.compile(r"secret|passw|token|credential|key|signature|authorization|connection-string", re.I)
_SCHEME = re.compile(r"^(?:bearer|basic) +", re.I)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^\s]+)(@)")
_URL_PARAMETER = re.compile(r"([?&][\w-]*(?:secret|passw|token|credential|key|sig)[\w-]*=)[^&\s'\"]+", re.I)


def describe_error(error: BaseException, options: Mapping[str, object] | None = None) -> str:
    """One line about ``error``, without any secret that ``options`` holds."""
    text = str(error)
    for secret in sorted(_secrets(options or {}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return f"{type(error).__name__}: {' '.join(masked(text).split())[:400]}".rstrip(": .")


def masked(text: str) -> str:
    """Without the password or the tokens of any URL in it."""
    return _URL_PARAMETER.sub(r"\1***", _URL_PASSWORD.sub(r"\1***\3", text))


def _secrets(options: Mapping[str, object]) -> set[str]:
    found: set[str] = set()
    for key, value in options.items():
        if isinstance(value, Mapping):
            found |= _secrets(value)
        elif isinstance(value, str):
            for match in _URL_PASSWORD.finditer(value):
                # A URL parser splits a password that was not escaped, and reports a piece as the host.
                found |= {match[2], unquote(match[2]), *re.split(r"[@:/?#]", match[2])}
            if _SENSITIVE.search(key) and not key.endswith(("uri", "url", "provider")):
                bare = _SCHEME.sub("", value.strip())
                found |= {bare, bare.rpartition(":")[2]}
    # A header with a line break in it is refused, and quoted with escapes.
    found |= {repr(secret)[1:-1] for secret in found}
    # Masking a very short value would shred the message.
    return {secret for secret in found if len(secret) >= 4}
