"""The files that tests of the command start from, written in the current folder."""

import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

PEOPLE = 'id,name,age,score,member\n007,Ann,31,0.5,true\n008,"Lee, Bo",,-2.25,\n009,Zoë,0,,false\n'
PEOPLE_ROWS = [
    {"id": "007", "name": "Ann", "age": 31, "score": 0.5, "member": 1},
    {"id": "008", "name": "Lee, Bo", "score": -2.25},
    {"id": "009", "name": "Zoë", "age": 0, "member": 0},
]


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def encoded(pixels, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(buffer, kind)
    return buffer.getvalue()


def write_tar(name, members):
    with tarfile.open(name, "w") as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def folder_contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
