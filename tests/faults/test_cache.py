"""A cache on disk, shared by real processes that are really killed."""

import json
from subprocess import PIPE

from tests.support import run_script, start_script, write_numbers

# Each run is a fork of one idle interpreter, which saves importing NumPy fifty times.
KILLED = """
    import random, signal
    from feedline.stages.caching import disk, filling
    disk.SEGMENT_BYTES = 400

    class Slow:
        announce = None

        def __call__(self, x):
            if self.announce:
                os.write(self.announce, b"!")
            time.sleep(0.0005)
            return np.full(x % 7 + 1, x)

        def __feedline_fingerprint__(self):
            return "slow"

    def run(announce=None):
        Slow.announce = announce
        elements = iter(fl.Dataset.range(9000).map(Slow(), 2).filter(lambda a: a[0] % 3).cache("cache"))
        for array, x in zip(elements, (x for x in range(9000) if x % 3), strict=True):
            assert array.tolist() == [x] * (x % 7 + 1)
        return elements.report().stages[3].counts

    fl.Dataset.range(1).cache("warm").profile()
    moments, kills = random.Random(0), 0
    for _ in range(50):
        computing, signal_end = os.pipe()
        if not (child := os.fork()):
            run(signal_end)
            os._exit(0)
        os.close(signal_end)
        os.read(computing, 1)
        time.sleep(moments.random() * 0.03)
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        kills += status == signal.SIGKILL
    print(json.dumps([kills, run(), run()]))
"""


def test_fifty_kills_lose_no_finished_work_and_serve_nothing_wrong(tmp_path):
    out, err = run_script(tmp_path, KILLED)
    kills, after, again = json.loads(out)
    assert (kills, err) == (50, "")
    assert after["hits"] > 0
    assert (again["hits"], again.get("misses")) == (6000, None)
    assert not list(tmp_path.glob("**/*.partial"))


def test_four_at_once_on_one_path(tmp_path):
    script = """
        print("ready")
        sys.stdin.readline()
        cached = fl.Dataset.range(600).map(lambda x: time.sleep(0.001) or x * 2).cache("cache")
        elements = iter(cached.shuffle(seed=0) if int(sys.argv[1]) % 2 else cached)
        assert sorted(elements) == list(range(0, 1200, 2))
        print(elements.report().stages[1].elements)
    """
    jobs = [start_script(tmp_path, script, number, stdin=PIPE) for number in range(4)]
    assert [job.stdout.readline() for job in jobs] == ["ready\n"] * 4
    for job in jobs:
        job.stdin.write("\n")
        job.stdin.flush()
    assert [(job.communicate()[1], job.returncode) for job in jobs] == [("", 0)] * 4
    assert run_script(tmp_path, script, 0, stdin=PIPE)[0] == "ready\n0\n"


def test_a_change_rebuilds_and_says_why_and_nothing_else_does(tmp_path):
    script = """
        OFFSET = 1
        def helper(x):
            return x * 2
        elements = iter(fl.TFRecordDataset("data").map(lambda r: helper(int(r)) + OFFSET).cache("cache"))
        print(sum(elements), elements.report().stages[1].elements)
    """
    write_numbers(tmp_path / "data", range(4))
    assert run_script(tmp_path, script) == ("16 4\n", "")
    restyled = script.replace("OFFSET = 1", "# A comment.\n\n        OFFSET = 1").replace(
        "OFFSET)", "OFFSET, 2).prefetch(1)"
    )
    assert run_script(tmp_path, restyled) == ("16 0\n", "")
    for old, new, total in ("x * 2", "x * 3", 22), ("OFFSET = 1", "OFFSET = 2", 26):
        script = script.replace(old, new)
        out, err = run_script(tmp_path, script)
        assert (out, err.count("\n")) == (f"{total} 4\n", 1)
        assert "function of map changed" in err
    write_numbers(tmp_path / "data", range(1, 5))
    out, err = run_script(tmp_path, script)
    assert out == "38 4\n"
    assert "files of TFRecordDataset changed" in err
    assert len(list((tmp_path / "cache").iterdir())) == 1
