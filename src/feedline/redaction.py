"""Keeps the passwords and signatures in URLs out of all that is shown or stored."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

_Error = TypeVar("_Error", bound=BaseException)

# These query parameters only authenticate the caller.
_SIGNATURES = (
    r"(?:[\w-]*[-_])?(?:sig|signature|credential|password|secret|hmac)|[\w-]*(?:security|session|access|auth)[-_]?token"
    r"|\w*access[-_]?(?:key[-_]?)?id|api[-_]?key|authorization|passwd|key-pair-id|hdnts|__token__"
)
# These only authenticate if the URL has a file name. Without one, they may be all that tells two files apart.
_TOKENS = r"(?:[\w-]*[-_])?token|jwt|(?:temp)?auth|auth[-_]?key"
# These parameters change along with the signature on S3 and similar stores, CloudFront, Swift and Azure.
_TERMS = (
    r"x-(?:amz|goog|oss)-(?:algorithm|date|expires|signedheaders|additional-headers|signature-version)"
    r"|(?:temp_url_)?expires|exp|policy|s[vspetri]|srt|spr|sip|sdd|ses|sk(?:oid|tid|[tesv])|s[au]oid|scid"
)
_IS_SIGNATURE, _IS_TOKEN, _IS_TERM = (re.compile(names, re.I).fullmatch for names in (_SIGNATURES, _TOKENS, _TERMS))
_FILE_NAME = re.compile(r"://[^/]*/.*\.(?!(?:php|aspx?|ashx|jsp|cgi|do|html?)$)[a-z]\w*$", re.I)
_LOGIN = re.compile(r"([\w+.-]+)://([^/:]*?)(:[^/]*)?@")

# Punctuation that ends a value belongs to the sentence around it.
_SECRET_IN_TEXT = re.compile(rf"""([?&](?:{_SIGNATURES}|{_TOKENS}|key)=)[^&\s'"]*[^&\s'"\\:,.;)]""", re.I)
_LOGIN_IN_TEXT = re.compile(r"((?:(?<=http)|(?<=https))://|://[^/\s:@]*:)[^/\s]+@")


def redacted(text: str) -> str:
    """The text with stars for the secrets of any URLs in it."""
    return _LOGIN_IN_TEXT.sub(r"\1***@", _SECRET_IN_TEXT.sub(r"\1***", text))


def _digest(secret: str) -> str:
    from hashlib import sha256

    return "sha256-" + sha256(secret.encode(errors="replace")).hexdigest()[:24]


def lasting_name(url: str) -> str:
    """Returns a URL's name for keys and indexes. It holds no secret, and is the same if the URL is signed again.

    A secret that may also choose the file is replaced by its digest.
    """
    if login := _LOGIN.match(url):
        # In schemes other than HTTP, the user name is not secret, and may name a container.
        user = _digest(login[2]) if login[1] in ("http", "https") else login[2]
        url = f"{login[1]}://{user}@{url[login.end() :]}"
    address, _, query = url.partition("?")
    if "=" not in query:
        return url
    has_name = _FILE_NAME.search(address)
    pairs = [(pair.partition("=")[0], pair) for pair in query.split("&")]
    kept = [(name, pair) for name, pair in pairs if not (_IS_SIGNATURE(name) or (has_name and _IS_TOKEN(name)))]
    if len(kept) < len(pairs):
        kept = [(name, pair) for name, pair in kept if not _IS_TERM(name)]
    shown = [f"{name}={_digest(pair)}" if _IS_TOKEN(name) or name.lower() == "key" else pair for name, pair in kept]
    return f"{address}?{'&'.join(shown)}" if shown else address


def chain_of(error: BaseException) -> list[BaseException]:
    """The error, and all the causes and contexts behind it."""
    links = [error]
    for link in links:
        links += {
            id(cause): cause
            for cause in (link.__cause__, link.__context__)
            if cause is not None and not any(cause is known for known in links)
        }.values()
    return links


def _cleaned(value: Any) -> Any:
    return clean if type(value) is str and (clean := redacted(value)) != value else value


def scrubbed(error: _Error) -> _Error:
    """Redacts the messages and notes of an error and of its chain, in place."""
    for link in chain_of(error):
        # A frozen dataclass refuses `setattr`.
        object.__setattr__(link, "args", tuple(map(_cleaned, link.args)))
        for field in ("strerror", "filename", "filename2") if isinstance(link, OSError) else ():
            if (value := getattr(link, field)) is not (clean := _cleaned(value)):
                object.__setattr__(link, field, clean)
        if notes := getattr(link, "__notes__", None):
            object.__setattr__(link, "__notes__", list(map(_cleaned, notes)))
    return error


@contextmanager
def scrubbing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        scrubbed(error)
        raise
