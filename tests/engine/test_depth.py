import pytest

from tests.support import run_script

LINKS = {
    "filter": "ds.filter(lambda _: True)",
    "map": "ds.map(lambda x: x, fl.AUTOTUNE if k % 9 == 0 else None)",
    "batch": "ds.batch(2).unbatch() if k % 2 else ds.ignore_errors()",
    "order": "[ds.shuffle(1), ds.skip(0), ds.repeat(1), ds.take(9), ds.shard(1, 0)][k % 5]",
    "nesting": "[ds.flat_map(fl.Dataset.from_tensors), fl.Dataset.zip((ds,)).map(lambda x: x), ds.cache()][k % 3]",
}


@pytest.mark.parametrize("link", LINKS)
def test_two_hundred_chained_stages(tmp_path, link):
    script = f"""
        import cloudpickle
        ds = fl.Dataset.range(3)
        for k in range(200):
            ds = {LINKS[link]}
        elements = iter(ds)
        first, state = next(elements), json.loads(json.dumps(elements.state_dict()))
        repr(ds), ds.cardinality(), ds.fingerprint(), str(elements.report()), cloudpickle.dumps(ds)
        print([int(x) for x in [first, *ds.iterate(state=state)]])
    """
    assert run_script(tmp_path, script)[0] == "[0, 1, 2]\n"


def test_a_longer_chain_than_the_limit_is_refused(tmp_path):
    script = """
        ds, limit = fl.Dataset.range(3).take(3), sys.getrecursionlimit()
        print(list(ds) and sys.getrecursionlimit() == limit)
        try:
            while True:
                longest, ds = ds, ds.enumerate()
        except ValueError as error:
            print(len(list(longest)), error)
    """
    assert run_script(tmp_path, script)[0].startswith("True\n3 A pipeline may chain up to 1,000 stages")
