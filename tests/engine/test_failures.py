import errno
import io
import json
import pickle
import socket
import ssl
import struct
import zlib
from dataclasses import dataclass
from urllib.error import HTTPError, URLError

import pytest
from PIL import Image

import feedline as fl
from feedline.failures import is_lasting, is_skippable, unskippable
from feedline.workers.pickling import pack_error, unpack


@dataclass(frozen=True)
class FrozenError(Exception):
    code: int


def caused(error, cause):
    error.__cause__ = cause
    return error


def raised(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    return caught.value


def wrap(inner):
    try:
        raise inner
    except Exception:
        raise ValueError("cannot decode") from None


def answer(status):
    return HTTPError("url", status, "", {}, None)


def cut_png():
    file = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(file, "PNG")
    Image.open(io.BytesIO(file.getvalue()[:500])).load()


RAISED = [
    MemoryError(), ImportError(), ConnectionResetError(), TimeoutError(), PermissionError(), fl.CheckpointError(),
    fl.PipelineWarning(), socket.gaierror(-2, "unknown"), ssl.SSLError(1, "bad"), URLError(OSError("down")),
    *(OSError(code, "") for code in (errno.EMFILE, errno.ENOSPC, errno.EIO, errno.ESTALE, errno.ENETUNREACH)),
    *map(answer, (401, 403, 408, 429, 500, 503)), RuntimeError("can't start new thread"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory"), OSError("AWS Error ACCESS_DENIED during GetObject"),
    caused(ValueError(), MemoryError()), raised(wrap, TimeoutError()), ExceptionGroup("", [KeyError(), TimeoutError()]),
    unskippable(ValueError()), unskippable(json.JSONDecodeError("", "", 0)), unskippable(FrozenError(1)),
]  # fmt: skip
PASSING = [
    FileNotFoundError(), answer(404), answer(410), RuntimeError(), fl.WorkerError(), FrozenError(1), OSError("busy"),
    raised(wrap, FileNotFoundError()), ExceptionGroup("", [KeyError(), RuntimeError()]), URLError("no host given"),
]  # fmt: skip
LASTING = [
    ValueError("out of memory"), KeyError(), ZeroDivisionError(), EOFError(), struct.error(), zlib.error(),
    fl.DataLossError("cut", "file", 0, 0), raised(cut_png), raised(Image.open, io.BytesIO(b"text")),
    raised(fl.image.decode, b"\xff\xd8 cut"), raised(wrap, KeyError()), ExceptionGroup("", [KeyError()]),
]  # fmt: skip


@pytest.mark.parametrize(
    "errors, expected", [(RAISED, (False, False)), (PASSING, (True, False)), (LASTING, (True, True))]
)
def test_errors_are_judged_alike_here_and_from_a_worker(errors, expected):
    for error in errors:
        for copy in error, unpack(pack_error(error)):
            assert (is_skippable(copy), is_lasting(copy)) == expected, repr(error)


def test_a_mark_survives_pickling():
    assert not is_skippable(pickle.loads(pickle.dumps(unskippable(fl.DataLossError("cut", "file", 0, 0)))))


@pytest.mark.parametrize("status, skippable", [(404, True), (410, True), (403, False), (429, False), (502, False)])
def test_other_clients_are_judged_by_status(status, skippable):
    requests, aiohttp, boto = map(pytest.importorskip, ["requests", "aiohttp", "botocore.exceptions"])
    response = requests.Response()
    response.status_code = status
    assert is_skippable(requests.HTTPError(response=response)) == skippable
    assert is_skippable(aiohttp.ClientResponseError(None, (), status=status)) == skippable
    assert is_skippable(boto.ClientError({"ResponseMetadata": {"HTTPStatusCode": status}}, "Get")) == skippable


def test_a_loop_inside_an_except_block_still_skips():
    try:
        raise ConnectionError
    except ConnectionError:
        assert list(fl.Dataset.range(3).map(lambda x: 2 // int(x)).ignore_errors()) == [2, 1]


def test_a_cycle_of_causes_ends():
    error = ValueError()
    assert is_skippable(caused(error, caused(KeyError(), error)))
