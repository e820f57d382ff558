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
    """Makes a dataset of `(bytes, label)` pairs from a folder that has a subfolder of images for each class.

    The images are still encoded, and come in sorted order, so shuffle them for training. Hidden files and files that
    are not images are left out.

    Args:
        path: The path or URL of the folder. Images may lie at any depth below a class's subfolder.
        class_names: The subfolders' names, in the order of their labels from 0. By default, they are sorted. It may
            name a class that has no subfolder, but must name every subfolder that has images.
        extensions: The endings of the files to read, such as `[".jpg", ".png"]`. By default, those of all formats that
            `decode` reads, and an image in another format, such as TIFF, is an error.

    Returns:
        A dataset with a `class_names` attribute, which lists the name for each label.

    Examples:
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
