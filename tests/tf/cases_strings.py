"""`tf.strings` and `tf.lookup`."""

from pathlib import Path

from tests.tf.harness import fails

LINES = ["  Héllo,  World!<br />\tok\n", "", "a,b,,c", "It's 5 o'clock… [x] & y~\x0b"]
GRID = [["a b", "c"], ["", "d e f"]]
WORDS = [b"", b"a", b"\0\xff", *(bytes(range(length)) for length in (3, 8, 15, 17, 33, 65, 200))]
PATTERNS = {
    "<br />": " ", r"[^a-z ]": "", r"[[:punct:]]": r" \0 ", r"(\w)(\w+)": r"\2\1", r"\s+": " ", r"\p{P}|\PL": "_",
    r"[^\p{Lu}\d]": "", "k$": "!", "x*": "-", r"(?i)^\s*h": r"\\", r"[!\"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']": "",
    r"\Q[x]\E|\x{e9}": "?", ".": "*", r"\b": "|",
}  # fmt: skip


def tables(tf):
    words = tf.lookup.KeyValueTensorInitializer(["a", "b", "a"], [0, 1, 0], value_dtype=tf.int64)
    table, vocabulary = tf.lookup.StaticHashTable(words, -1), tf.lookup.StaticVocabularyTable(words, 5)
    numbers = tf.lookup.KeyValueTensorInitializer(tf.constant([7, 2**40], tf.int64), tf.constant([0, 1], tf.int64))
    names = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], ["x", "y"]), "?")
    keys = [tf.constant("b"), tf.constant(GRID), tf.strings.split(GRID[0]), tf.strings.split(GRID[0]).to_sparse()]
    return [
        [(each.size(), [each.lookup(key) for key in keys], each[keys[0]]) for each in (table, vocabulary)],
        tf.lookup.StaticVocabularyTable(numbers, 9).lookup(tf.constant([7, 8, -3], tf.int64)),
        tf.lookup.StaticVocabularyTable(None, 9).lookup(tf.constant(LINES)),
        (names.lookup(tf.constant([2, 3])), names.lookup(tf.constant(1)), names.default_value, names.key_dtype),
    ]


def tables_from_files(tf):
    Path("words.txt").write_bytes("a\t5\r\né b\t6\nc\t7".encode())
    line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    words, ids = tf.constant(["a", "é b", "c", "a\t5"]), tf.range(4, dtype=tf.int64)
    uses = [
        ((tf.string, line, tf.int64, number), {}, -1, words),
        ((tf.string, 0, tf.int64, number), {"vocab_size": 2, "value_index_offset": 10}, -1, words),
        ((tf.string, 0, tf.int64, 1), {"value_index_offset": 10}, -1, words),
        ((tf.string, 0, tf.float32, 1), {}, 0.5, words),
        ((tf.int64, number, tf.string, 0), {"delimiter": " "}, "?", ids),
    ]
    return [
        tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", *columns, **options), default)[keys]
        for columns, options, default, keys in uses
    ]


CASES = [
    "tf.strings.lower(LINES), tf.strings.upper(LINES), tf.strings.upper('é', 'utf-8'), tf.strings.strip(LINES)",
    "tf.strings.length(LINES), tf.strings.length('é', 'UTF8_CHAR'), tf.strings.length(tf.strings.split(LINES))",
    "[tf.strings.split(x, sep) for x in (LINES, LINES[0], '', GRID) for sep in (None, ',', '', 'o,')]",
    "[tf.strings.split(LINES[::3], sep, most) for sep in (None, ',') for most in (0, 1)]",
    "tf.strings.split(tf.strings.split(LINES), ','), tf.strings.split('a/b/c.jpg', '/')[-2] == ['a', 'b']",
    "tf.strings.bytes_split(LINES), tf.strings.unicode_split(LINES, 'UTF-8')",
    "tf.strings.unicode_split(b'a\\xff', 'UTF-8')",
    "tf.strings.unicode_decode(LINES, 'UTF-8'), tf.strings.unicode_encode([233, 97], 'UTF-8')",
    "tf.strings.unicode_encode(tf.strings.unicode_decode(LINES, 'UTF-8'), 'UTF-8')",
    "tf.strings.join(['a', 'b'], '-'), tf.strings.join([GRID, '!', GRID]), tf.strings.join(tf.constant(GRID), ' ')",
    "tf.strings.join([tf.strings.split(LINES), '!'])",
    "[tf.strings.reduce_join(GRID, axis, separator='+') for axis in (None, 0, -1, [0, 1], [1, 0])]",
    "tf.strings.reduce_join(GRID, 0, True), tf.strings.reduce_join(tf.strings.split(LINES), -1, separator=' ')",
    "tf.strings.substr(LINES[::2], 1, 4), tf.strings.substr('héllo', [-2, 0, 5], [9, 2, 1], 'UTF8_CHAR')",
    fails("tf.strings.substr('a', 2, 1)"),
    "tf.strings.to_number(['1.5', ' -2e3 ', 'nan', 'inf']), tf.strings.to_number('-7', tf.int64)",
    *(fails(f"tf.strings.to_number({call})") for call in ("''", "'1_0'", "'1.5', tf.int32", "'3000000000', tf.int32")),
    "tf.as_string([1, -20]), tf.as_string([True, False])",
    "tf.strings.as_string(7, width=3, fill='0'), tf.as_string('a')",
    "tf.as_string([0.5, 1e-7, 1e10, 1 / 3, 2.0]), tf.as_string(np.array([0.1, 1 / 3]))",
    "tf.as_string(1 / 3, 2), tf.as_string(1 / 3, scientific=True), tf.as_string(0.25, shortest=True)",
    "tf.strings.format('{} and {}', (tf.range(10), tf.constant([[0.5, 1], [2, 3]])))",
    "tf.strings.format('{}', tf.constant(3))",
    "tf.strings.format('{} {}', (tf.constant('a'), tf.constant(['b'])))",
    *(f"tf.strings.regex_replace(LINES, {pattern!r}, {rewrite!r})" for pattern, rewrite in PATTERNS.items()),
    "tf.strings.regex_replace('aaa', 'a', 'b', False), tf.strings.regex_full_match(LINES, r'[a-c,]*')",
    fails("tf.strings.regex_replace('a', '(', '')"),
    "tf.strings.ngrams(list('abc'), 2), tf.strings.ngrams(GRID, [1, 2], '_', ('<', '>'))",
    "tf.strings.ngrams(tf.strings.split(LINES[::2]), 3, preserve_short_sequences=True)",
    "tf.strings.to_hash_bucket_fast(WORDS, 2**62 + 1), tf.strings.to_hash_bucket_fast('é', 10)",
    "tf.strings.to_hash_bucket(WORDS, 2**62 + 1), tf.strings.to_hash_bucket_fast(tf.strings.split(LINES), 10)",
    tables,
    tables_from_files,
    fails("tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(['a', 'a'], [0, 1]), -1)"),
]
