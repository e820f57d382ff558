"""A dataset from a folder that holds a folder for each class."""

from __future__ import annotations

from collections.abc import Sequence

from feedline.dataset import Dataset
from feedline.engine.options import AUTOTUNE
from feedline.image.listing import list_directory
from feedline.storage.files import AnyPath


class ImageFolder(Dataset):
    """What `from_directory` returns. A label is an index into `class_names`."""

    class_names: list[str]


def from_directory(
    path: AnyPath, class_names: Sequence[str] | None = None, *, extensions: Sequence[str] | None = None
) -> ImageFolder:
    """A dataset of `(bytes, label)`, in sorted order, from the images below each class's folder in `path`.

    Labels follow `class_names`, or else the sorted folder names, and the result has them as `class_names`. A name needs
    no folder, but a folder of images needs a name. Hidden and stray files are passed over.
    An image that `decode` cannot read, such as a TIFF, is an error unless `extensions` says which files to list.

    >>> from pathlib import Path
    >>> for name in "dog", "cat":
    ...     Path("pets", name).mkdir(parents=True)
    ...     _ = Path("pets", name, "1.png").write_bytes(fl.image.encode_png(np.zeros((2, 2), np.uint8)))
    >>> pets = fl.image.from_directory("pets")
    >>> pets.class_names, [label for data, label in pets]
    (['cat', 'dog'], [0, 1])
    >>> [label for data, label in fl.image.from_directory("pets", ["dog", "fox", "cat"])]
    [2, 0]
    """
    files = list_directory(path, extensions, class_names)
    dataset = ImageFolder(Dataset.from_sequence(files, AUTOTUNE, executor="thread")._stage)
    dataset.class_names = files.class_names
    return dataset
