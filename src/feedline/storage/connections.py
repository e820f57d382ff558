"""fsspec's file systems, with the user's settings, and many requests on them at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

REQUESTS_AT_ONCE = 64
S3, GCS, HTTP = ("s3", "s3a"), ("gs", "gcs"), ("http", "https")
_EXTRAS = dict.fromkeys(S3, "s3") | dict.fromkeys(GCS, "gcs") | dict.fromkeys(HTTP, "http")
# botocore's default of 10 connections would hold back even one thread's requests.
_S3_CONNECTIONS = 8 * REQUESTS_AT_ONCE


class _Thread(threading.local):
    share = REQUESTS_AT_ONCE  # Nested calls divide this number of requests, and do not multiply it.


_thread = _Thread()


def map_requests(function: Callable[[_Item], _Result], items: Sequence[_Item], remote: bool = True) -> list[_Result]:
    """Maps `function` over the items. If `remote`, the calls run concurrently, and the first failure stops the rest."""
    threads = min(_thread.share, len(items))
    if not remote or threads < 2:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    results: list[_Result] = []
    group = 16 * REQUESTS_AT_ONCE  # `map` makes a future for every item that it is given.
    with ThreadPoolExecutor(threads, "feedline-request", setattr, (_thread, "share", _thread.share // threads)) as pool:
        for first in range(0, len(items), group):
            results += pool.map(function, items[first : first + group])
    return results


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def uses_proxy() -> bool:
    """Whether the environment names a proxy.

    aiohttp looks for a proxy on another thread for each request, so that lookup is enabled only if there is one.
    """
    return any(map(os.environ.get, ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")))


def settings(*schemes: str) -> dict[str, Any]:
    """What fsspec's configuration holds for a file system of these names."""
    from fsspec.config import conf

    return {name: value for scheme in schemes for name, value in conf.get(scheme, {}).items()}


def filesystem(url: str, **options: Any) -> Any:
    """The file system for a URL, which is given the host and the login that the URL names."""
    import fsspec

    scheme = scheme_of(url)
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        if scheme not in _EXTRAS:
            raise
        raise ImportError(f"{scheme}:// files need an extra: pip install 'feedline[{_EXTRAS[scheme]}]'") from error
    if scheme in S3:
        own = {"max_pool_connections": _S3_CONNECTIONS} | options.get("config_kwargs", {})
        options["config_kwargs"] = own | (settings(*S3).get("config_kwargs") or {})
    elif scheme in GCS and uses_proxy():
        options["session_kwargs"] = {"trust_env": True} | (settings(*GCS).get("session_kwargs") or {})
    return kind(**kind._get_kwargs_from_urls(url) | options)
