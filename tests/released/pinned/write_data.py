"""Writes the data files. They are stored because their bytes depend on the libraries that write them."""

import gzip
import io
import tarfile
import zlib

import numpy as np
import pyarrow
import pyarrow.parquet

import feedline as fl

NUMBERS = [range(7), range(7, 19), range(19, 28)]


def _tar(numbers):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for number in numbers:
            # Each header and content takes 512 bytes, so most samples are one empty member.
            contents = {"cls": b""} if number % 4 else {"cls": b"", "txt": b"%d" % number}
            for extension, content in contents.items():
                member = tarfile.TarInfo(f"{number:02d}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        end = archive.offset + 1024
    return stream.getvalue()[:end]


def _parquet(numbers):
    columns = {
        "x": list(numbers),
        "gaps": [number if number % 3 else None for number in numbers],
        "tokens": [[number] * (number % 3) for number in numbers],
        "name": [f"n{number}" for number in numbers],
    }
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), stream, row_group_size=5, store_schema=False)
    return stream.getvalue()


def _contents(numbers):
    def lines(line):
        return "".join(map(line, numbers))

    ledger = lines(lambda n: f"'Köln; {n}';{n % 4 or '-'};1.{n:03d},50; unread\r\n")
    return {
        "txt": lines(lambda n: f"line {n}{'é' * (n % 3)}" + ("\n" if n % 4 else "\r\n")).encode(),
        "bin": f"hdr{lines(lambda n: f'{n:04d}')}ft".encode(),
        "csv": ("x,half,text,even\n" + lines(lambda n: f'{n},{n / 2},"a,\n{n}",{n % 2 == 0}\n')).encode(),
        "ledger": f"Sales\r\nby town\r\ntown;units;price;note\r\n{ledger}Total;1;1,00;\r\n".encode("latin-1"),
        "tsv": lines(lambda n: f"{n}\tb{n}\n" if n % 5 != 4 else f"{n}\n").encode(),
        "parquet": _parquet(numbers),
        "tar": _tar(numbers),
    }


def write_data(folder):
    folder.mkdir()
    for index, numbers in enumerate(NUMBERS):
        examples = [fl.io.encode_example({"x": n, "tokens": [n] * (n % 4 + 1), "name": b"n%d" % n}) for n in numbers]
        for suffix, compression in ("", None), (".gz", "GZIP"), (".z", "ZLIB"):
            fl.io.write_tfrecords(examples, folder / f"{index}.tfrecord{suffix}", compression=compression)
        contents = _contents(numbers)
        contents |= {f"{kind}.gz": gzip.compress(contents[kind], mtime=0) for kind in ("txt", "bin", "csv", "tar")}
        contents |= {f"{kind}.z": zlib.compress(contents[kind]) for kind in ("txt", "bin")}
        for suffix, content in contents.items():
            (folder / f"{index}.{suffix}").write_bytes(content)
    for number in range(12):
        path = folder / "images" / ("ant", "bee", "cow")[number % 3] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(fl.image.encode_png(np.full((2, 2, 3), number, np.uint8)))
    fl.Dataset.range(30).enumerate(7).save(folder / "saved")
