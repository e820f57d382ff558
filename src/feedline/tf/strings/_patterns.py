"""TensorFlow's regular expressions are RE2's. Python's engine runs them here, after a change of spelling."""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from collections.abc import Callable
from itertools import groupby
from typing import Any

from feedline.tf._core import Array
from feedline.tf._ops.common import each, elementwise, strings_of

_POSIX = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": r"\x00-\x7f", "blank": r"\t ", "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~", "punct": r"!-/:-@\[-`{-~", "space": r"\t-\r ",
    "upper": "A-Z", "word": r"\w", "xdigit": "0-9A-Fa-f",
}  # fmt: skip
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\."
_IN_CLASS = re.compile(rf"\[:\^?\w+:\]|{_ESCAPE}|[\[&|~]", re.DOTALL)
_TOKEN = re.compile(rf"(\[\^?)(\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*)\]|\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\$", re.DOTALL)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


@functools.cache
def _category(name: str, negated: bool) -> str:
    """Returns the code point ranges of a Unicode category, written for use inside a character class."""
    ranges, start = [], 0
    for inside, run in groupby(unicodedata.category(chr(code)).startswith(name) for code in range(sys.maxunicode + 1)):
        end = start + sum(1 for _ in run)
        ranges.append((inside, rf"\U{start:08x}-\U{end - 1:08x}"))
        start = end
    if len(ranges) == 1:
        raise ValueError(rf"\p{{{name}}} is not a Unicode category. For a script, write out its ranges.")
    return "".join(spelled for inside, spelled in ranges if inside != negated)


def _member(token: str) -> str:
    if token.startswith("[:"):
        if token[2:-2] not in _POSIX:
            raise ValueError(f"{token} is not one of the classes {sorted(_POSIX)}.")
        return _POSIX[token[2:-2]]
    if token[1:2] in ("p", "P"):
        return _category(token[2:].strip("{}"), token[1] == "P")
    if token.startswith(r"\x{"):
        return rf"\U{int(token[3:-1], 16):08x}"
    return r"\t\n\f\r\x20" if token == r"\s" else token if len(token) > 1 else "\\" + token


@functools.lru_cache(maxsize=256)
def _compiled(pattern: bytes) -> re.Pattern[str]:
    def respell(match: re.Match[str]) -> str:
        token = match[0]
        if match[1]:
            return f"{match[1]}{_IN_CLASS.sub(lambda inner: _member(inner[0]), match[2])}]"
        if token.startswith(r"\Q"):
            return re.escape(token[2:].removesuffix(r"\E"))
        if token in ("$", r"\z"):  # Python's `$` also matches before a last line break.
            return "$" if token == "$" and re.search(rb"\(\?[isU]*m", pattern) else r"\Z"
        return f"[{_member(token)}]" if token[1] in "pPs" else _member(token)

    try:
        return re.compile(_TOKEN.sub(respell, _text(pattern)), re.ASCII)
    except re.error as error:
        raise ValueError(f"Cannot use the pattern {pattern!r}: {error.msg}.") from None


@functools.lru_cache(maxsize=256)
def _replacer(pattern: bytes, rewrite: bytes, count: int) -> Callable[[bytes], bytes]:
    compiled, template = _compiled(pattern), re.sub(r"\\(\d)|(\\.)", _in_template, _text(rewrite))

    def past_empty_matches(text: str) -> str:
        """Replaces matches as RE2 does, which skips an empty match where the previous match ended."""
        end = -1

        def replace(match: re.Match[str]) -> str:
            nonlocal end
            before, end = end, match.end()
            return "" if end == before else match.expand(template)

        return compiled.sub(replace, text, count)

    change = past_empty_matches if compiled.match("") else functools.partial(compiled.sub, template, count=count)
    return lambda data: change(_text(data)).encode(errors="surrogateescape")


def _in_template(match: re.Match[str]) -> str:
    return match[2] or rf"\g<{match[1]}>"


@elementwise
def regex_replace(input: Any, pattern: Any, rewrite: Any, replace_global: bool = True) -> Array:
    replace = _replacer(strings_of(pattern).item(), strings_of(rewrite).item(), 0 if replace_global else 1)
    return each(replace, strings_of(input))


@elementwise
def regex_full_match(input: Any, pattern: Any) -> Array:
    compiled = _compiled(strings_of(pattern).item())
    return each(lambda data: bool(compiled.fullmatch(_text(data))), strings_of(input), bool)
