"""`tf.compat.v1.gfile`."""

from feedline.tf._core import missing
from feedline.tf.io import gfile

GFile = FastGFile = Open = gfile.GFile
Copy, Exists, Glob, IsDirectory, ListDirectory = gfile.copy, gfile.exists, gfile.glob, gfile.isdir, gfile.listdir
DeleteRecursively, MakeDirs, MkDir, Remove = gfile.rmtree, gfile.makedirs, gfile.mkdir, gfile.remove
Rename, Stat, Walk = gfile.rename, gfile.stat, gfile.walk

__all__ = [
    "Copy", "DeleteRecursively", "Exists", "FastGFile", "GFile", "Glob", "IsDirectory", "ListDirectory", "MakeDirs",
    "MkDir", "Open", "Remove", "Rename", "Stat", "Walk",
]  # fmt: skip
__getattr__ = missing(__name__, "fsspec or pathlib")
