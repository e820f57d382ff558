"""`tf.compat`."""

from __future__ import annotations

from typing import Any

from feedline.tf._core import missing
from feedline.tf.compat import v1, v2

__all__ = ["as_bytes", "as_str", "as_str_any", "as_text", "v1", "v2"]
__getattr__ = missing(__name__, "the name outside tf.compat")


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes(memoryview(bytes_or_text))


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    return bytes_or_text if isinstance(bytes_or_text, str) else str(bytes_or_text, encoding)


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


as_str = as_text
