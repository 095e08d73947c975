"""A learner as two documents: a base that is seldom written, and what has changed since.

Each is a header line, then MessagePack under Zstandard. The changes are the whole learner, compressed with
the base as the dictionary.
"""

import zlib
from typing import Any, NamedTuple

import msgspec
import zstandard

from airflow_watermark._decoders import msgpack_decoder
from airflow_watermark.policies.auto.arrays import decode_array, encode_array
from airflow_watermark.policies.auto.learner import Learner
from airflow_watermark.policies.auto.migration import from_version_1
from airflow_watermark.store.settings import Settings

#: Raise it when the fields, or what they mean, change, and migrate the one before.
VERSION = 2

#: A new base is written once the changes are this large, and this share of the base.
_MOST_CHANGES, _MOST_SHARE = 20_000, 0.25


class StoredLearner(NamedTuple):
    base: bytes | None = None
    changes: bytes | None = None


_ENCODER = msgspec.msgpack.Encoder(enc_hook=encode_array)
_DECODER = msgpack_decoder(Learner, lambda _, parts: decode_array(parts))


def _header(body: bytes, about: bytes, version: int) -> bytes:
    return f"auto {version} {zlib.crc32(about):08x} {zlib.crc32(body):08x}\n".encode()


def _body(document: bytes | None, about: bytes, version: int = VERSION) -> bytes | None:
    body = (document or b"").partition(b"\n")[2]
    return body if document and document.startswith(_header(body, about, version)) else None


def _dictionary(packed: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(zstandard.decompress(packed), zstandard.DICT_TYPE_RAWCONTENT)


def dump(learner: Learner, reading: str, stored: StoredLearner) -> StoredLearner:
    """``reading`` says how commits were summarised. It leaves out the goal, so a new goal loses nothing."""
    whole = _ENCODER.encode(learner)
    if base := _body(stored.base, reading.encode()):
        changes = zstandard.ZstdCompressor(dict_data=_dictionary(base)).compress(whole)
        if len(changes) <= max(_MOST_CHANGES, _MOST_SHARE * len(base)):
            return StoredLearner(stored.base, _header(changes, base, VERSION) + changes)
    base = zstandard.compress(whole)
    return StoredLearner(_header(base, reading.encode(), VERSION) + base, b"")


def load(stored: StoredLearner, reading: str, settings: Settings) -> Learner | None:
    """None if it is damaged, of a later version, or was learned from other columns or partitions."""
    if old := _body(stored.base, reading.encode(), 1):
        return from_version_1(msgpack_decoder(dict[str, Any]).decode(old), settings)
    if not (base := _body(stored.base, reading.encode())):
        return None
    # Changes that are damaged or belong to another base are left out. The base is only a few hours older.
    if changes := _body(stored.changes, base):
        return _DECODER.decode(zstandard.ZstdDecompressor(_dictionary(base)).decompress(changes))
    return _DECODER.decode(zstandard.decompress(base))
