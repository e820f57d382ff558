"""The files and labels of a folder that holds a folder for each class."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from feedline.storage import files, remote

_IMAGES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp")
_OTHER_IMAGES = (".tif", ".tiff", ".heic", ".heif", ".avif", ".jxl", ".jp2", ".ppm", ".pgm")


@dataclass(frozen=True, repr=False)
class LabelledFiles:
    """A sequence of `(bytes, label)` that reads each file when asked. A label is an index into `class_names`."""

    class_names: list[str]
    paths: list[str]
    labels: list[int]

    __feedline_rows_per_read__ = 0  # Each image is a file of its own, so any order costs the same.

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        return files.read_file(self.paths[index]), self.labels[index]

    @property
    def __feedline_data__(self) -> object:
        """What a checkpoint must find unchanged."""
        return self.paths, self.labels

    def __feedline_fingerprint__(self) -> object:
        return [[path, label, *stat] for path, label, stat in zip(self.paths, self.labels, files.stat_all(self.paths))]


def list_directory(
    path: files.AnyPath, extensions: Sequence[str] | None = None, class_names: Sequence[str] | None = None
) -> LabelledFiles:
    """The images at any depth below each class folder, sorted by class and then by path. Reads no image."""
    root = files.as_path(path)
    if files.is_remote(root):
        root = root.rstrip("/")
        names = _list_remote(root)
    else:
        root = os.path.abspath(root)
        names = list(_walk(root, "", frozenset()))
    # A class with no images keeps its label, so that the same folders always give the same labels.
    members = sorted(name.split("/", 1) for name in names if "/" in name)
    class_names = sorted({folder for folder, _ in members}) if class_names is None else _checked(class_names)
    others = [f"{folder}/{name}" for folder, name in members if name.lower().endswith(_OTHER_IMAGES)]
    if others and extensions is None:
        raise ValueError(
            f"fl.image cannot decode {len(others):,} of the images in {root!r}, such as {others[0]!r}. Convert them "
            "to PNG or JPEG, or say which files to list, as in extensions=['.jpg', '.png']."
        )
    given = [extensions] if isinstance(extensions, str) else extensions
    endings = _IMAGES if given is None else tuple("." + ending.lower().lstrip(".") for ending in given)
    images = [(folder, name) for folder, name in members if name.lower().endswith(endings)]
    if not images:
        raise FileNotFoundError(
            f"Found no file that ends in {' '.join(endings)} in a class folder of {root!r}. "
            "Give the folder above the classes, as in photos/cat/1.jpg and photos/dog/2.jpg."
        )
    labels = {name: label for label, name in enumerate(class_names)}
    if unnamed := sorted({folder for folder, _ in images} - labels.keys()):
        raise ValueError(
            f"{len(unnamed):,} of the folders in {root!r} hold images and are not in class_names, such as "
            f"{unnamed[0]!r}. Add them to class_names. To leave a class out, filter by its label."
        )
    paths = [f"{root}/{folder}/{name}" for folder, name in images]
    return LabelledFiles(class_names, paths, [labels[folder] for folder, _ in images])


def _checked(class_names: Sequence[str]) -> list[str]:
    names = list(class_names)
    if isinstance(class_names, Mapping):
        raise TypeError("class_names is a list of folder names. For a dict of labels, pass sorted(d, key=d.get).")
    if isinstance(class_names, (str, set, frozenset)) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"class_names is a list of folder names in the order of their labels, not {class_names!r}.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"class_names has {twice[0]!r} more than once, so it has no one label.")
    return names


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _list_remote(root: str) -> list[str]:
    from fsspec.core import strip_protocol

    prefix = f"{strip_protocol(root)}/"
    names = (strip_protocol(url).removeprefix(prefix) for url in remote.glob(f"{root}/**"))
    return [name for name in names if not any(map(_is_hidden, name.split("/")))]


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    """Yields the relative names below a folder. The names of folders end in a slash.

    A link back to a folder in `above` is skipped, since it would repeat that folder's files.
    """
    real = os.path.realpath(folder)
    if real in above:
        return
    yield prefix
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name
