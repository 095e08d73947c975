"""A learner as bytes: a header, then MessagePack with each array as its type, shape and contents."""

import zlib
from typing import Any

import msgspec
import numpy as np

from airflow_watermark._decoders import msgpack_decoder
from airflow_watermark.policies.auto.learner import Learner

#: Raise it when the fields, or what they mean, change. Older learning is then rebuilt from history.
VERSION = 1


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.str, value.shape, value.tobytes()


def _decode_array(_: type, parts: Any) -> Any:
    dtype, shape, contents = parts
    return np.frombuffer(contents, dtype).reshape(shape).copy()


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
_DECODER = msgpack_decoder(Learner, _decode_array)


def _header(body: bytes, reading: str) -> bytes:
    return f"auto {VERSION} {zlib.crc32(reading.encode()):08x} {zlib.crc32(body):08x}".encode()


def dump(learner: Learner, reading: str) -> bytes:
    """``reading`` says how commits were summarised. It leaves out the goal, so a new goal loses nothing."""
    body = _ENCODER.encode(learner)
    return _header(body, reading) + b"\n" + body


def load(stored: bytes, reading: str) -> Learner | None:
    """None if it is damaged, of another version, or was learned from other columns or partitions."""
    header, _, body = stored.partition(b"\n")
    return _DECODER.decode(body) if header == _header(body, reading) else None
