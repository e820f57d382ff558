import random

from feedline.storage import lines
from feedline.storage.lines import line_at


def test_every_offset_has_its_line(tmp_path):
    rng = random.Random(0)
    data = b"".join(b"x" * rng.randrange(200) + b"\n" for _ in range(3000))
    (path := tmp_path / "a.txt").write_bytes(data)
    for offset in [0, 65535, 65536, 65537, len(data), len(data) + 99_999, *rng.sample(range(len(data)), 200)]:
        assert line_at(str(path), offset) == data.count(b"\n", 0, offset) + 1


def test_a_changed_file_is_counted_again(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"a\n" * 100_000)
    assert line_at(str(path), 150_000) == 75_001
    path.write_bytes(b"ab\n" * 100_000)
    assert line_at(str(path), 150_000) == 50_001


def test_a_large_file_is_read_once(tmp_path, monkeypatch):
    (path := tmp_path / "a.txt").write_bytes(b"abc\n" * 2_000_000)
    asked, read_range = [], lines.read_range
    monkeypatch.setattr(lines, "read_range", lambda *args: asked.append(args[2] - args[1]) or read_range(*args))
    for offset in range(7_000_000, 8_000_000, 50_000):
        assert line_at(str(path), offset) == offset // 4 + 1
    assert sum(asked) < 8_000_000 + 20 * 65536
