"""Random pipelines, as Python source that runs on feedline or on tf.data. A failure prints a line to paste.

A rule is `(forms it takes, template, form it gives)`. In a template, `$` is the chain so far, `<name>` is a fresh draw
from `HOLES`, `<chain>` is another chain of scalars, and `W` is the number of parallel calls that the test picks.
"""

import re
from itertools import islice

import numpy as np
from hypothesis import strategies as st

import feedline as fl
from feedline.elements.structure import leaves
from tests.support import until_error

# Every leaf is int64. The forms: a Scalar, a Tree of scalars, a Vector of any length, Batches that can be split, and
# Other, such as trees that hold ragged leaves.
ANY, SAME = "STVBO", None
HOLES = {
    "size": st.sampled_from([7, 12, 5, 9, 2, 1, 0, 23]),
    "count": st.integers(0, 9),
    "signed": st.integers(-1, 9),
    "few": st.integers(0, 3),
    "width": st.integers(1, 4),
    "modulus": st.integers(2, 7),
    "flag": st.booleans(),
    "part": st.sampled_from(["1, 0", "2, 0", "2, 1", "3, 0", "3, 2", "5, 3"]),
    "rank": st.sampled_from(["0, 1", "0, 2", "1, 2", "0, 3", "2, 3", "3, 5"]),
    "remainder": st.sampled_from(["'drop'", "'wrap'", "'uneven'"]),
}

SOURCES = [
    ("Dataset.range(<size>)", "S"),
    ("Dataset.range(<size>, <signed>, -<width>)", "S"),
    ("Dataset.counter(<count>, <width>).take(<size>)", "S"),
    ("Dataset.from_tensor_slices(numbers(<size>))", "S"),
    ("Dataset.from_tensor_slices((numbers(8), {'a': np.arange(8)}))", "T"),
    ("Dataset.from_tensor_slices(numbers(2 * <size>).reshape(-1, 2))", "V"),
    ("Dataset.from_tensors(numbers(<size>))", "V"),
    ("generated(<size>)", "S"),
]
STAGES = [
    (ANY, "$.map(lambda *e: total(e) + <count>, W)", "S"),
    ("S", "$.map(lambda x: (x, x * 2), W)", "T"),
    ("S", "$.map(lambda x: {'a': x, 'b': (x + 1, x % 3)})", "T"),
    ("S", "$.map(tokens, W)", "V"),
    (ANY, "$.filter(lambda *e: total(e) % <modulus> > 0)", SAME),
    (ANY, "$.take(<signed>)", SAME),
    (ANY, "$.take(<size>)", SAME),
    (ANY, "$.skip(<few>)", SAME),
    (ANY, "$.skip(<signed>)", SAME),
    (ANY, "$.shard(<part>)", SAME),
    (ANY, "$.repeat(<few>)", SAME),
    (ANY, "$.repeat().take(<size>)", SAME),
    (ANY, "$.take_while(lambda *e: total(e) % 11 < 10)", SAME),
    (ANY, "$.prefetch(<signed>)", SAME),
    (ANY, "$.cache()", SAME),
    (ANY, "$.shuffle(1, seed=0)", SAME),
    (ANY, "$.apply(lambda ds: ds.concatenate(ds.skip(<few>)))", SAME),
    ("ST", "$.enumerate(<count>)", "T"),
    ("VBO", "$.enumerate()", "O"),
    ("S", "$.map(lambda x: x % <modulus>).unique()", "S"),
    (ANY, "$.scan(np.int64(1), lambda state, e: (state + total(e), state))", "S"),
    ("S", "$.flat_map(few)", "S"),
    ("S", "$.flat_map(lambda x: few(x).map(tokens, W).repeat(<few>))", "V"),
    ("S", "$.interleave(few, <width>, <width>, W)", "S"),
    ("S", "$.interleave(lambda x: few(x).batch(2), <width>, <width>, W)", "V"),
    ("S", "$.batch(<width>, <flag>, W)", "V"),
    ("T", "$.batch(<width>, <flag>)", "B"),
    ("ST", "$.batch(<width>, True).batch(<width>, <flag>)", "B"),
    ("ST", "$.repeat().batch(<width>).take(<count>)", "B"),
    ("V", "$.unbatch()", "S"),
    ("B", "$.unbatch()", "O"),
    ("ST", "$.batch(<width>, <flag>).rebatch(<width>, <flag>)", "B"),
    ("S", "$.batch(<width>).rebatch([<width>, <width>], <flag>)", "V"),
    ("V", "$.padded_batch(<width>, None, np.int64(-1), <flag>)", "B"),
    ("S", "$.map(lambda x: {'x': x, 't': tokens(x)}).padded_batch(<width>, {'x': [], 't': [6]})", "B"),
    ("S", "$.map(tokens, W).ragged_batch(<width>, <flag>)", "O"),
    ("S", "$.map(tokens).ragged_batch(<width>).unbatch().map(total)", "S"),
    ("V", "$.bucket_by_sequence_length(length, [2, 4], [<width>, <width>, 2], drop_remainder=<flag>)", "B"),
    ("S", "$.map(tokens).bucket_by_sequence_length(length, [3, 5], [<width>, 2, 1], pad_to_bucket_boundary=True)", "B"),
    ("S", "$.window(<width>, <width>, <width>, <flag>).flat_map(lambda w: w.batch(4))", "V"),
    ("S", "$.enumerate().window(<width>, <width>).interleave(lambda i, x: Dataset.zip(i, x), 2, 1, W)", "T"),
    ("S", "$.group_by_window(lambda x: x % <modulus>, lambda key, w: w.batch(2), <width>)", "V"),
    ("S", "$.group_by_window(lambda x: x % 3, lambda key, w: w, window_size_func=lambda key: key + 1)", "S"),
    ("ST", "Dataset.zip($, <chain>)", "T"),
    ("ST", "Dataset.zip({'a': <chain>, 'b': $})", "T"),
    (ANY, "Dataset.zip(Dataset.counter(), $)", "O"),
    ("ST", "$.apply(lambda ds: Dataset.zip(ds, ds.skip(1)))", "T"),
    ("S", "$.concatenate(<chain>)", "S"),
    ("S", "<chain>.concatenate($)", "S"),
    ("S", "Dataset.choose_from_datasets([$, <chain>], choices(<size>), <flag>)", "S"),
    ("S", "Dataset.choose_from_datasets([<chain>, $], choices(5).repeat(), <flag>)", "S"),
]
FAILING = [
    (ANY, "$.map(fail(<modulus>, <few>), W)", SAME),
    (ANY, "$.map(fail(11, <count>))", SAME),
    (ANY, "$.filter(lambda *e: total(fail(7, <few>)(*e)) % 3 > 0)", SAME),
    ("S", "$.interleave(lambda x: few(x).map(fail(7, <few>)), <width>, <width>, W)", "S"),
    ("S", "$.flat_map(lambda x: few(fail(7, <few>)(x)))", "S"),
    ("V", "$.batch(<width>, <flag>)", "B"),
    ("S", "$.map(tokens).padded_batch(<width>, [3])", "B"),
    (ANY, "$.apply(assert_cardinality(<size>))", SAME),
]
# Where nothing else can fail, these lose the same elements in both libraries.
IGNORING = [
    (ANY, "$.map(fail(<modulus>, <few>), W).ignore_errors()", SAME),
    (ANY, "$.map(fail(3, <few>)).filter(lambda *e: total(e) % 2 > 0).prefetch(2).ignore_errors()", SAME),
    ("S", "$.flat_map(lambda x: few(x).map(fail(3, <few>))).ignore_errors()", "S"),
]


class Planted(Exception):
    pass


def numbers(count):
    return np.arange(count, dtype=np.int64) * 7 % 23


def vocabulary(Dataset, spec, arange, sum_of, length, refuse, flatten):
    """The names that a chain may use, given the few operations that differ between the libraries."""

    def total(*element):
        return sum(map(sum_of, flatten(element)))

    def fail(modulus, residue):
        def check(*element):
            refuse(total(element) % modulus == residue)
            return element[0] if len(element) == 1 else element

        return check

    return {
        "Dataset": Dataset,
        "np": np,
        "numbers": numbers,
        "total": total,
        "fail": fail,
        "length": length,
        "tokens": lambda x: arange(x % 5) + x,
        "few": lambda x: Dataset.range(10 * x, 10 * x + x % 4),
        "choices": lambda count: Dataset.from_tensor_slices(numbers(count) % 2),
        "generated": lambda count: Dataset.from_generator(lambda: numbers(count), output_signature=spec),
    }


def _refuse(bad):
    if bad:
        raise Planted


def _sum(leaf):
    return np.asarray(leaf.values if isinstance(leaf, fl.Ragged) else leaf).sum(dtype=np.int64)


FEEDLINE = vocabulary(fl.Dataset, fl.ArraySpec((), np.int64), np.arange, _sum, len, _refuse, leaves) | {
    "assert_cardinality": lambda count: lambda ds: ds.assert_cardinality(count)
}


def build(chain, names, workers=None):
    return eval(chain, {**names, "W": workers})


def outcome(iterator, limit):
    """At most `limit` elements, and the error that came before any more."""
    return until_error(islice(iterator, limit))


@st.composite
def chains(draw, sources, *phases, scalars=False):
    """A source, and then for each phase `(rules, most)` up to `most` of those rules."""

    def fill(hole):
        if hole[1] != "chain":
            return str(draw(HOLES[hole[1]]))
        return draw(chains(sources, *((rules, most // 3) for rules, most in phases), scalars=True))

    template, form = draw(st.sampled_from(sources))
    chain = re.sub(r"<(\w+)>", fill, template)
    for rules, most in phases:
        for _ in range(draw(st.integers(0, most))):
            takes, template, gives = draw(st.sampled_from(rules))
            if form not in takes:
                chain, form = _converted(chain, form, takes[0])
            chain, form = re.sub(r"<(\w+)>", fill, template).replace("$", chain), gives or form
    return _converted(chain, form, "S")[0] if scalars else chain


def _converted(chain, form, wanted):
    rest = {"S": "", "T": ".enumerate()", "V": ".map(tokens)", "B": ".enumerate().batch(2)"}[wanted]
    return chain + ("" if form == "S" else ".map(total, W)") + rest, wanted
