"""Retries the requests that fail temporarily, and turns other failures into clear errors."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from feedline.errors import DataLossError
from feedline.failures import unskippable
from feedline.redaction import chain_of, redacted, scrubbed

_Result = TypeVar("_Result")

DELAYS = (0.0, 0.05, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
LONGEST_WAIT = 60.0  # This caps the wait that a server may ask for.

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# S3 sends some of these with status 400 or 409, and even with 200.
_PASSING_CODES = re.compile(r"SlowDown|RequestTimeout|InternalError|Throttl|RequestLimitExceeded|OperationAborted")
# These are matched by class name, because the stores' libraries are optional.
_NETWORK_ERRORS = {
    "ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError", "HTTPClientError",
    "IncompleteReadError", "ResponseParserError", "ServiceRequestError", "ServiceResponseError", "NetworkError",
    "TimeoutException", "RemoteProtocolError", "Timeout", "ChunkedEncodingError", "error_temp",
}  # fmt: skip
_CERTIFICATE_ERRORS = {"ClientSSLError", "SSLError"}
_CREDENTIAL_ERRORS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "GoogleAuthError"}
_STORE_ERRORS = {"BotoCoreError", "HttpError", "AzureError", "ClientResponseError", "HTTPError", "error_perm"}
_BY_STATUS: dict[int, type[OSError]] = {
    401: PermissionError, 403: PermissionError, 407: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError,
}  # fmt: skip
_FAILED = "a request failed, and not for a missing file"


class _BusyError(ConnectionError):
    headers: Mapping[str, str]


def error_for_status(url: str, status: int, headers: Mapping[str, str]) -> OSError:
    message = f"{url}: the server answered with status {status}"
    if status not in _PASSING_STATUSES:
        return _BY_STATUS.get(status, OSError)(message)
    error = _BusyError(message)
    error.headers = {name: headers[name] for name in ("retry-after", "ratelimit", "date") if name in headers}
    return error


def retrying(url: str, request: Callable[[], _Result]) -> _Result:
    """Repeats `request`, with growing pauses, while its failures look temporary. Errors have their secrets removed."""
    delays = iter(DELAYS)
    while True:
        try:
            return request()
        except Exception as error:
            if not _may_pass(error):
                failure = _explained(url, error)
                break
            if (delay := next(delays, None)) is None:
                failure = ConnectionError(f"Gave up on {url} after {len(DELAYS) + 1} attempts: {error}")
                failure.__cause__ = error
                break
            # Jitter keeps hosts that failed together from retrying together. The `random` module is avoided, since its
            # state belongs to the user and is the same on all ranks.
            jitter = int.from_bytes(os.urandom(2)) / (1 << 17)
            asked = _wait_asked_for(answer_in(error)[2])
            pause = max(delay * (1 - jitter), asked + min(asked, 2.0) * jitter)
        time.sleep(pause)
    raise _without_secrets(url, failure)


def answer_in(error: BaseException) -> tuple[int, str, Mapping[str, str]]:
    """The status, the store's code and the headers of the answer that an error reports, as far as it tells them."""
    for link in error, error.__cause__:
        response: Any = getattr(link, "response", None)
        if isinstance(response, dict):
            about, code = response.get("ResponseMetadata", {}), str(response.get("Error", {}).get("Code"))
            return about.get("HTTPStatusCode", 0), code, about.get("HTTPHeaders", {})
        holder = link if response is None else response
        statuses = (getattr(holder, name, None) for name in ("status_code", "status", "code"))
        status, headers = next((each for each in statuses if isinstance(each, int)), 0), getattr(holder, "headers", {})
        if status or headers:
            return status, "", headers or {}
    return 0, "", {}


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _may_pass(error: Exception) -> bool:
    kinds, (status, code, _) = _kinds(error), answer_in(error)
    if kinds & _CERTIFICATE_ERRORS or str(error).startswith("Gave up on "):
        return False
    if status in _PASSING_STATUSES or _PASSING_CODES.search(code):
        return True
    return bool(kinds & _NETWORK_ERRORS) or getattr(error, "errno", None) == errno.EBUSY


def _wait_asked_for(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime

    asked, seconds = headers.get("retry-after", "").strip(), 0.0
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        seconds = float(asked)
    elif asked:
        with suppress(ValueError):  # The server's own clock counts, since this host's may differ.
            now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
            seconds = parsedate_to_datetime(asked).timestamp() - now
    # This is the Hugging Face Hub's header.
    elif reset := re.search(r"\br=0;\s*t=(\d+)", headers.get("ratelimit", "")):
        seconds = float(reset[1])
    return min(max(seconds, 0.0), LONGEST_WAIT)


def _explained(url: str, error: Exception) -> Exception:
    kinds, failure = _kinds(error), error
    if kinds & _CREDENTIAL_ERRORS:
        advice = "Set the store's credentials, or anon=True in fsspec's configuration if it is public."
        failure = PermissionError(f"{url}: {str(error).rstrip('.')}. {advice}")
    elif kinds & _STORE_ERRORS:
        failure = _BY_STATUS.get(answer_in(error)[0], OSError)(f"{url}: {error}")
    elif type(error) is OSError and str(error).startswith("Forbidden"):  # This is how gcsfs reports status 403.
        failure = PermissionError(f"{url}: {error}")
    if failure is not error:
        failure.__cause__ = error
    if isinstance(failure, OSError) and not isinstance(failure, FileNotFoundError | IsADirectoryError | DataLossError):
        unskippable(failure, _FAILED)  # Some stores answer an expired signature with status 400.
    return failure


def _without_secrets(url: str, error: Exception) -> Exception:
    """Returns the error with URL secrets removed.

    Some libraries' errors build their text from the request and cannot be redacted, so they are dropped.
    """
    shown = [f"{link} {link!r}" for link in chain_of(scrubbed(error))]
    if all(redacted(text) == text for text in shown):
        return error
    if redacted(shown[0]) != shown[0]:
        return unskippable(OSError(redacted(f"{url}: {type(error).__name__}: {error}")), _FAILED)
    error.__cause__ = error.__context__ = None
    return error
