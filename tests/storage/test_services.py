"""What remote reading costs, and how it follows the services' rules."""

import gzip
import json
import os
import random
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import fsspec
import pyarrow.parquet
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import feedline as fl
from feedline import cli
from feedline.redaction import lasting_name, redacted
from feedline.storage import files, reads, remote, retries, services
from feedline.storage.patterns import expand
from tests.http_server import serve
from tests.storage.test_remote import bucket, no_pauses, put, s3_endpoint  # noqa: F401

LARGE = random.Random(0).randbytes(6 << 20)
LINES = [b"line %d" % number for number in range(30_000)]
TEXT = b"\n".join(LINES) + b"\n"
SIGNED = "?X-Amz-Date=1&X-Amz-Signature=hush"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "b").mkdir()
    with serve(tmp_path) as running:
        yield running


@pytest.fixture(params=["http", pytest.param("s3", marks=pytest.mark.interop)])
def place(request, server, monkeypatch):
    """Saves a file, and returns its URL."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url, "key": "dummy", "secret": "dummy"})

    def save(name, content):
        (server.folder / "b" / name).write_bytes(content)
        return f"{'s3:/' if request.param == 's3' else server.url}/b/{name}"

    return save


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=taken.append))
    return taken


def test_reads_after_seeks_fetch_exactly_what_they_ask_for(place, server):
    wanted = [(6_000_000, 8), (100_000, 300_001), (400_001, 70_000), (3_000_000, 512), (1_000_000, 5000)]
    with files.open_binary(place("large", LARGE)) as file:
        assert file.peek() == LARGE[:8192]
        for start, count in wanted:
            file.seek(start)
            assert file.read(count) == LARGE[start : start + count]
    assert (len(server.asked), server.sent) == (6, 8192 + sum(count for _, count in wanted))


def test_small_reads_in_order_get_growing_requests(place, server):
    with files.open_binary(place("large", LARGE)) as file:
        assert b"".join(iter(lambda: file.read(1000), b"")) == LARGE
    assert len(server.asked) < 14 and server.sent == len(LARGE)


def test_a_reader_streams_with_one_request(place, server):
    ds = fl.TextLineDataset(place("text", TEXT))
    server.asked.clear()
    assert list(ds) == LINES
    assert sum(target != "HEAD" for target in server.asked) <= 2  # One may be for a checkpoint's sizes.


def test_any_mix_of_reads_matches_a_local_file(place):
    draw = random.Random(2)
    with files.open_binary(place("text", TEXT)) as file:
        at = 0
        for _ in range(150):
            if draw.random() < 0.4:
                at = file.seek(max(0, at + draw.randrange(-40_000, 40_000)))
            count = draw.choice([0, 1, 500, 8192, 20_000])
            got = file.readline() if count == 1 else file.read(count)
            assert got == (TEXT[at : TEXT.find(b"\n", at) + 1] if count == 1 else TEXT[at : at + count])
            at += len(got)


def test_a_file_replaced_between_ranges_is_refused(place):
    url = place("large", LARGE)
    with files.open_binary(url) as file:
        place("large", LARGE[::-1])
        file.seek(100_000)
        with pytest.raises(OSError, match="changed while"):
            file.read(10)


@pytest.mark.parametrize("asked, least", [("3", 3), ("9999", 60), ("soon", 0), ("Fri, 01 Jan 2100 00:00:00 GMT", 60)])
@pytest.mark.parametrize("status", [429, 500, 503])
def test_retry_after_is_obeyed_up_to_a_limit(place, server, pauses, status, asked, least):
    url, state = place("a", b"1"), random.getstate()
    server.status, server.headers = status, {"Retry-After": asked}
    with pytest.raises(ConnectionError, match="9 attempts"):
        fl.io.read_file(url)
    assert len(server.asked) == 9 and all(least <= pause <= least + 1 for pause in pauses)
    assert random.getstate() == state and (not least or len(set(pauses)) > 1)


def test_content_encoding(place, server):
    server.headers = {"Content-Encoding": "gzip"}
    url = place("text", gzip.compress(TEXT))
    assert fl.io.read_file(url) == TEXT and fl.File(url).is_compressed
    for start in 10, len(TEXT) - 10:
        assert files.read_range(url, start, start + 20) == TEXT[start : start + 20]
    with files.open_binary(url) as file:
        assert (file.seek(-5, os.SEEK_END), file.read()) == (len(TEXT) - 5, TEXT[-5:])
    once, twice = place("a.gz", gzip.compress(TEXT)), place("b.gz", gzip.compress(gzip.compress(TEXT)))
    for name in url, once, twice:
        for compression in None, "GZIP":
            elements = iter(ds := fl.TextLineDataset(name, compression))
            assert [next(elements) for _ in range(20_000)] + list(ds.iterate(state=elements.state_dict())) == LINES
    with pytest.raises(fl.DataLossError, match="truncated"):
        fl.io.read_file(place("cut", gzip.compress(TEXT)[:-999]))


def test_parquet_with_a_content_encoding(place, server, tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"n": range(5000)}), tmp_path / "t")
    server.headers = {"Content-Encoding": "gzip"}
    url = place("t.parquet", gzip.compress((tmp_path / "t").read_bytes()))
    assert [row["n"] for row in fl.ParquetDataset(url)] == list(range(5000))


def test_commands_print_no_secret(server, capsys):
    fl.io.write_tfrecords([b"a"], server.folder / "t")
    assert cli.run(["inspect", "--json", f"{server.url}/t{SIGNED}"]) == 0
    assert cli.run(["verify", f"{server.url}/missing{SIGNED}"]) == 2
    shown = "".join(capsys.readouterr())
    assert shown.count("Signature=***") >= 2 and "hush" not in shown


def test_requests_of_several_threads_are_all_in_flight(place, server):
    url, everyone = place("a", b"1"), threading.Barrier(128)

    class Waiting(dict):
        def items(self):
            everyone.wait(30)
            return ()

    server.headers = Waiting()
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda _: remote.map_requests(lambda _: files.read_range(url, 0, 1), range(64)), range(2))
        assert list(found) == [[b"1"] * 64] * 2


def test_a_url_is_sent_as_given(server):
    (server.folder / "a b~").write_bytes(b"1")
    assert fl.io.read_file(f"{server.url}/a b%7E?c=a%2Fb%3d+%7e") == b"1"
    assert server.asked == ["/a%20b%7E?c=a%2Fb%3d+%7e"]


def test_a_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch):
    (server.folder / "a").write_bytes(b"1")
    monkeypatch.setenv("http_proxy", server.url)
    for exempt in "other", "127.0.0.1":
        monkeypatch.setenv("no_proxy", exempt)
        fl.io.read_file(f"{server.url}/a")
    assert server.asked == [f"{server.url}/a", "/a"]


def test_globs_keep_the_host_and_pass_over_hidden_names():
    class OnHost(MemoryFileSystem):
        protocol = "onhost"

        def __init__(self, host):
            super().__init__()

        _get_kwargs_from_urls = staticmethod(lambda url: {"host": urlsplit(url).hostname})
        _strip_protocol = classmethod(lambda cls, url: urlsplit(url).path.rstrip("/"))

    fsspec.register_implementation("onhost", OnHost, clobber=True)
    for name in "a", ".a.index", "in/b", ".git/c":
        OnHost("box").pipe_file(f"/onhost/{name}", name.encode())
    root = "onhost://me:pw@box:21/onhost"
    assert expand(f"{root}/**") == files.files_below(root) == [f"{root}/a", f"{root}/in/b"]
    assert expand([f"{root}/.*", f"{root}/.git/*"]) == [f"{root}/.a.index", f"{root}/.git/c"]
    assert list(fl.TextLineDataset(f"{root}/*/*")) == [b"in/b"]
    assert [files.is_folder(f"{root}/{name}") for name in ("in", "a", "none")] == [True, False, False]


def test_a_listing_serves_for_many_files_and_is_never_stale(bucket, monkeypatch):  # noqa: F811
    paths = [put(f"{bucket}/s{number:02d}", b"a\n") for number in range(20)]
    alone, ds = list(map(files.stat, paths)), fl.TextLineDataset(paths)
    assert len(ds) == 20
    with monkeypatch.context() as patch:
        asked, stat = [], remote.stat
        patch.setattr(remote, "stat", lambda url: asked.append(url) or stat(url))
        assert files.stat_all(expand(bucket + "/s{00..19}")) == alone and len(ds) == 20
        assert len(asked) == 1
    put(paths[3], b"\n\n")
    assert len(ds) == 21
    with pytest.raises(FileNotFoundError, match="s20"):
        expand(bucket + "/s{00..20}")


@pytest.mark.parametrize(
    "url, lasting",
    [
        ("https://h/a?id=3&X-Amz-Date=1&X-Amz-Credential=hush&X-Amz-Signature=hush", "https://h/a?id=3"),
        ("https://h/a?sv=1&se=2&sp=r&sig=hush%3D&versionId=7", "https://h/a?versionId=7"),
        ("https://h/a?Expires=1&Signature=hush&Key-Pair-Id=hush", "https://h/a"),
        ("https://h/a.tar?token=hush", "https://h/a.tar"),
        ("ftp://me:hush@h/a", "ftp://me@h/a"),
        ("abfs://box@h/a?st=1&expires=2", "abfs://box@h/a?st=1&expires=2"),
    ],
)
def test_lasting_names(url, lasting):
    assert lasting_name(url) == lasting
    assert "hush" not in redacted(f"{url}: failed") and redacted(f"{url}: failed").endswith(": failed")


@pytest.mark.parametrize("url", ["https://h/get?token={}", "https://h/a.bin?key={}", "https://{}@h/a"])
def test_a_secret_that_may_choose_the_file_still_tells_files_apart(url):
    assert "hush" not in lasting_name(url.format("hush")) != lasting_name(url.format("other"))


def test_no_error_shows_a_secret(server):
    (server.folder / "a").write_bytes(gzip.compress(TEXT)[:-99])
    url = server.url.replace("://", "://me:hush@") + "/a" + SIGNED
    attempts = [
        lambda: list(fl.TextLineDataset(url)),
        lambda: list(fl.TFRecordDataset(url)),
        lambda: fl.TextLineDataset(url)[0],
        lambda: fl.Dataset.list_files(url.replace("/a?", "/{0..1}?")),
        lambda: list(fl.Dataset.from_tensor_slices([url + "x" * 200 + "hush"]).map(int)),
        lambda: fl.io.read_file(url.replace(f":{server.server_port}", ":port")),
        lambda: fl.io.TFRecordWriter(url),
    ]
    for attempt in attempts:
        with pytest.raises((OSError, ValueError, TypeError)) as caught:
            attempt()
        shown = "".join(traceback.format_exception(caught.value)).splitlines()
        assert [line for line in shown if "hush" in line and "lambda" not in line] == []


@pytest.mark.parametrize("by_function", [False, True])
def test_caches_and_checkpoints_hold_no_secret_and_follow_the_file(server, tmp_path, by_function):
    def make(signature):
        reads._signed.clear()  # As in a new process.
        urls = [f"{server.url}/b/a{SIGNED}{'' if by_function else signature}"]
        ds = fl.Dataset.from_tensor_slices(urls).map(fl.io.read_file) if by_function else fl.TextLineDataset(urls)
        return ds.cache(tmp_path / "cache")

    for content in b"old text", b"new text":
        (server.folder / "b/a").write_bytes(content)
        assert list(make(1)) == [content]
        server.sent = 0
        assert list(make(2)) == [content] and server.sent < len(content)
    next(elements := iter(make(3)))
    assert "hush" not in json.dumps(elements.state_dict()) + repr(make(3)) + str(elements.report())
    assert not any(b"hush" in path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())


def test_the_hubs_tags_come_from_one_listing(monkeypatch):
    listings = []

    def ls(folder, detail):
        listings.append(folder)
        return [{"name": f"o/r/{name}", "type": "file", "size": 1, "blob_id": name * len(listings)} for name in "ab"]

    store = SimpleNamespace(ls=ls, dircache={}, resolve_path=lambda url: SimpleNamespace(path=url))
    monkeypatch.setattr(services, "filesystem", lambda *_, **__: store)
    monkeypatch.setitem(remote._STORES, "hf", services.Hub())
    assert files.stat_all(["hf://o/r/a", "hf://o/r/b"]) == [(1, "a"), (1, "b")]
    assert files.stat("hf://o/r/a") == (1, "aa")


@pytest.mark.interop
def test_google_storage_lists_once_and_undoes_gzip_encoding():
    stored, asked = {"s0": b"a\n", "s1": b"b\n", "s2": gzip.compress(b"c\n")}, []
    about = {name: {"name": name, "size": len(data), "etag": "1"} for name, data in stored.items()}
    about["s2"]["contentEncoding"] = "gzip"

    class Google(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            name, media = urlsplit(self.path).path.rpartition("/")[2], "alt=media" in self.path
            listing = {"items": list(about.values())} if "startOffset" in self.path else {}
            body = stored[name] if media else json.dumps(about.get(name, listing)).encode()
            self.send_response(200 if name in (*stored, "o") else 404)
            if media and name == "s2":
                self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(body)

    script = (
        "import feedline as fl; print([fl.io.read_file(p) for p in fl.Dataset.list_files('gs://b/s{0..2}', False)])"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Google) as google:
        threading.Thread(target=google.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{google.server_port}"
        settings = {"FSSPEC_GS": json.dumps({"token": "anon", "endpoint_url": url}), "STORAGE_EMULATOR_HOST": url}
        settings |= {"NO_GCE_CHECK": "true", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
        run = subprocess.run([sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True)
        google.shutdown()
    assert run.stdout.strip() == str([b"a\n", b"b\n", b"c\n"]), run.stderr
    assert any("startOffset" in target for target in asked)
