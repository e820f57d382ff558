"""`tf.strings`."""

from feedline.tf._core import missing
from feedline.tf.strings._hashing import (
    to_hash_bucket,
    to_hash_bucket_fast,
)  # fmt: skip
from feedline.tf.strings._patterns import (
    regex_full_match,
    regex_replace,
)  # fmt: skip
from feedline.tf.strings._splitting import (
    bytes_split,
    join,
    ngrams,
    reduce_join,
    split,
    unicode_decode,
    unicode_encode,
    unicode_split,
)  # fmt: skip
from feedline.tf.strings._values import (
    as_string,
    format,
    length,
    lower,
    strip,
    substr,
    to_number,
    upper,
)  # fmt: skip

__all__ = [
    "as_string", "bytes_split", "format", "join", "length", "lower", "ngrams", "reduce_join", "regex_full_match",
    "regex_replace", "split", "strip", "substr", "to_hash_bucket", "to_hash_bucket_fast", "to_number", "unicode_decode",
    "unicode_encode", "unicode_split", "upper",
]  # fmt: skip
__getattr__ = missing(
    __name__,
    "the methods of bytes and str, or np.char",
    {"to_hash_bucket_strong": "tf.strings.to_hash_bucket_fast, or a SipHash-2-4 package for the same values"},
)
