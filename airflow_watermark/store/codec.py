"""Stored JSON, within limits of size and nesting."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, TypeVar

import msgspec

from airflow_watermark._decoders import json_decoder
from airflow_watermark.model.text import MAX_LONG, MIN_LONG

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

MAX_CHARACTERS = 8_000_000
MAX_DEPTH = 32
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def encode(value: object) -> str:
    """Compact ASCII. Catalogs count bytes, and msgspec's own encoder cannot escape other characters."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def decode(text: str, shape: TypeForm[T]) -> T:
    """Raises ValueError, with a short clause, for text of another shape or past a limit."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
    try:
        # The shape first, as that refuses most at once. It skips unknown fields, which have limits too.
        value: T = json_decoder(shape).decode(text)
        _check_limits(json_decoder(object).decode(text))
        return value
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(str(error)[:100]) from None


def _check_limits(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(item, int) and not MIN_LONG <= item <= MAX_LONG for item in level):
            raise ValueError("it has an integer of more than 64 bits")
        nested = [item for item in level if isinstance(item, (dict, list))]
        if not nested:
            return
        level = [part for item in nested for part in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(_TOO_DEEP)
