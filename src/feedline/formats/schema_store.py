"""Keeps what was found out about a set of files in the user's cache folder, as JSON."""

from __future__ import annotations

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from feedline.elements.structure import Json
from feedline.storage import reads
from feedline.storage.files import user_cache_folder
from feedline.storage.publishing import publishing


def _path(key: str) -> Path:
    return user_cache_folder() / "schema" / f"{key}.json"


def _checksum(key: str, body: str) -> str:
    return sha256(f"{key}.json {body}".encode()).hexdigest()


def store(key: str, schema: Json) -> None:
    body = json.dumps(schema)
    # A failure is ignored, since the cache only saves time.
    with suppress(OSError), reads.recording(None), publishing(str(_path(key))) as file:
        file.write(json.dumps({"checksum": _checksum(key, body), "schema": body}).encode())


def load(key: str) -> Json:
    """Returns the stored schema, or `None` if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError), reads.recording(None):
        content = json.loads(_path(key).read_bytes())
        if content["checksum"] == _checksum(key, content["schema"]):
            return json.loads(content["schema"])
    return None
