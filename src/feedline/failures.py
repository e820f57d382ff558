"""Tells a bad element, which may be skipped, from a failure that would hit good elements too."""

from __future__ import annotations

import errno
import re
import struct
import traceback
import zlib
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple, TypeVar

from feedline.errors import CheckpointError, DataLossError, NoRandomAccessError, WorkerError

_Error = TypeVar("_Error", bound=BaseException)

_VERDICT = "_feedline_verdict"
_LACK = "the system ran out of a resource, or failed"
_OUTAGE = "a server or the network failed"
_REFUSAL = "access was refused"
_SETUP = "the program or its installation is at fault"

_BY_TYPE = {
    _LACK: (MemoryError,),
    _OUTAGE: (ConnectionError, TimeoutError),
    _REFUSAL: (PermissionError,),
    _SETUP: (ImportError, CheckpointError, NoRandomAccessError),
    "a warning was turned into an error": (Warning,),
}
# These are matched by class name, because their libraries are optional and slow to import.
_BY_NAME = {
    _LACK: {"OutOfMemoryError", "ResourceExhaustedError", "AcceleratorError"},
    _OUTAGE: {
        "gaierror", "herror", "SSLError", "IncompleteRead", "BadStatusLine", "ContentTooShortError",
        "ConnectionError", "TimeoutError", "Timeout", "ChunkedEncodingError", "RetryError", "MaxRetryError",
        "ProtocolError", "ProxyError", "TimeoutException", "NetworkError", "TransportError", "ClientConnectionError",
        "ClientPayloadError", "HTTPClientError", "IncompleteReadError", "RetriesExceededError", "ArrowCancelled",
        "OperationalError",
    },
    _REFUSAL: {
        "NoCredentialsError", "PartialCredentialsError", "CredentialRetrievalError", "TokenRetrievalError",
        "SSOError", "ProfileNotFound", "GoogleAuthError",
    },
}  # fmt: skip
_ERRNO_NAMES = {
    _LACK: "EMFILE ENFILE ENOMEM ENOBUFS EAGAIN EBUSY ENOLCK ENOSPC EDQUOT EFBIG EROFS EIO ENODEV ENXIO",
    _OUTAGE: "ESTALE EREMOTEIO ENETDOWN ENETUNREACH ENETRESET EHOSTDOWN EHOSTUNREACH ENOTCONN EADDRNOTAVAIL ENOLINK "
    "ECOMM ETIMEDOUT ECONNREFUSED ECONNRESET ECONNABORTED EPIPE",
    _REFUSAL: "EACCES EPERM EKEYEXPIRED",
}
_BY_ERRNO = {
    getattr(errno, name): why for why, names in _ERRNO_NAMES.items() for name in names.split() if hasattr(errno, name)
}
# Python, torch, JAX, Pillow, OpenCV and Arrow report these with no class or number of their own.
_BY_MESSAGE = {
    _LACK: r"can't start new thread|out of memory|can(?:'t|not) allocate memory|not enough memory|Insufficient memory"
    r"|RESOURCE_EXHAUSTED|Too many open files|No space left on device|CUDA error",
    _OUTAGE: r"AWS Error (?!NO_SUCH_KEY|RESOURCE_NOT_FOUND)|google::cloud::Status\((?!NOT_FOUND)",
}
_WITH_STATUS = {
    "HTTPError", "HttpError", "HTTPStatusError", "ClientResponseError", "ClientError", "GoogleAPICallError",
    "InvalidResponse",
}  # fmt: skip
# AWS sends these with status 400.
_AWS_REFUSALS = r"Expired|Token|Throttl|RequestTimeout|LimitExceeded|ThroughputExceeded|AccessDenied|Authorization"

_OF_DATA = (
    ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError, EOFError, struct.error,
    zlib.error, DataLossError,
)  # fmt: skip
_OF_DATA_BY_NAME = {"UnidentifiedImageError", "DecompressionBombError", "BadGzipFile", "BadZipFile", "LZMAError"}
_DECODERS = {"PIL", "imageio", "tifffile", "bz2", "_compression"}
_DECODER_MESSAGE = r"image file|broken data stream|Truncated File Read|Invalid data stream"


class Verdict(NamedTuple):
    why_not_skipped: str | None
    lasting: bool


def is_skippable(error: BaseException) -> bool:
    """Whether this is the fault of one element, so that the others can go on without it."""
    return why_not_skipped(error) is None


def why_not_skipped(error: BaseException) -> str | None:
    return next(filter(None, map(_reason, _chain(error))), None)


def is_lasting(error: BaseException) -> bool:
    """Whether the same input will surely fail again, so that a cache may be stored without that element."""
    return is_skippable(error) and _is_of_data(error) and not any(map(_may_pass, _chain(error)))


def unskippable(error: _Error, why: str = "more than one element is at stake") -> _Error:
    """Marks an error that `ignore_errors` must raise. A reason that it already has is kept."""
    return settled(error, Verdict(why_not_skipped(error) or why, False))


def with_refusal(error: _Error) -> _Error:
    """Adds a note that says why `ignore_errors` raises this error. The note is added only once."""
    note = f"feedline: ignore_errors() skips only bad elements, and here {why_not_skipped(error)}"
    if note not in (notes := getattr(error, "__notes__", [])):
        object.__setattr__(error, "__notes__", [*notes, note])
    # This stores the verdict, since raising the error again may replace the context that it was based on.
    return unskippable(error)


def verdict_on(error: BaseException) -> Verdict:
    """Returns the verdict to send along with an error, since pickling drops the causes and the traceback."""
    return Verdict(why_not_skipped(error), is_lasting(error))


def settled(error: _Error, verdict: Verdict) -> _Error:
    vars(error)[_VERDICT] = verdict  # A frozen dataclass refuses `setattr`.
    return error


def _verdict(error: BaseException) -> Verdict | None:
    return vars(error).get(_VERDICT)


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Yields the error, and the causes, contexts and group members that led to it."""
    waiting, seen = [error], set()
    frames: set[FrameType] = set()
    while waiting:
        if id(link := waiting.pop()) in seen:
            continue
        seen.add(id(link))
        yield link
        if _verdict(link):
            continue
        frames.update(frame for frame, _ in traceback.walk_tb(link.__traceback__))
        if (context := link.__context__) is not None:
            # A loop that runs inside an `except` block gives each of its errors that unrelated context.
            caught = context.__traceback__
            if caught is None or link.__traceback__ is None or caught.tb_frame in frames:
                waiting.append(context)
        if link.__cause__ is not None:
            waiting.append(link.__cause__)
        if isinstance(link, BaseExceptionGroup):
            waiting += link.exceptions


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _message(error: BaseException) -> str:
    return next((text for text in error.args[:1] if isinstance(text, str)), "")


def is_of_another_thread(error: BaseException) -> bool:
    """Whether SQLite has refused a connection that another thread opened."""
    return "ProgrammingError" in _names(error) and "same thread" in _message(error)


def _is_opencv(error: BaseException) -> bool:
    return type(error).__module__ == "cv2"


def _reason(error: BaseException) -> str | None:
    if verdict := _verdict(error):
        return verdict.why_not_skipped
    names = _names(error)
    # Unlike its subclass for local variables, a NameError does not depend on the element.
    if type(error) is NameError or is_of_another_thread(error):
        return _SETUP
    for why, kinds in _BY_TYPE.items():
        if isinstance(error, kinds):
            return why
    # These are not outages, but the checks by class name or by message below could match them.
    if "UnsupportedProtocol" in names or isinstance(error, WorkerError):
        return None
    for why, known in _BY_NAME.items():
        if names & known:
            return why
    if names & _WITH_STATUS:
        return _reason_of_answer(error)
    if "URLError" in names:
        bad_address = re.search("unknown url type|no host given|No such file", str(error))
        return None if bad_address else _OUTAGE
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return _BY_ERRNO.get(error.errno)
    # The messages of other errors may quote the data.
    if type(error) is OSError or isinstance(error, RuntimeError) or _is_opencv(error):
        return next((why for why, words in _BY_MESSAGE.items() if re.search(words, _message(error))), None)
    return None


def _reason_of_answer(error: BaseException) -> str | None:
    response = getattr(error, "response", None)
    found = [getattr(response, "status_code", None), getattr(error, "status", None) or getattr(error, "code", None)]
    if isinstance(response, dict):
        if re.search(_AWS_REFUSALS, str(response.get("Error", {}).get("Code"))):
            return _REFUSAL
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    status = next((number for number in found if isinstance(number, int)), 0)
    if status in (401, 403, 407):
        return _REFUSAL
    return _OUTAGE if status in (408, 429) or status >= 500 else None


def _is_of_data(error: BaseException) -> bool:
    if verdict := _verdict(error):
        return verdict.lasting
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_of_data, error.exceptions))
    if isinstance(error, _OF_DATA) or _names(error) & _OF_DATA_BY_NAME or _is_opencv(error):
        return True
    if type(error) not in (OSError, SyntaxError):  # Pillow raises both for a broken file.
        return False
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_decoder = bool(modules) and modules[-1].partition(".")[0] in _DECODERS
    return in_decoder or re.search(_DECODER_MESSAGE, _message(error)) is not None


def _may_pass(error: BaseException) -> bool:
    """Whether the failure may be temporary and unrelated to the data, such as a file that may yet appear."""
    if verdict := _verdict(error):
        return not verdict.lasting
    if isinstance(error, FileNotFoundError | WorkerError) or _names(error) & _WITH_STATUS:
        return True
    return isinstance(error, OSError) and error.errno is not None
