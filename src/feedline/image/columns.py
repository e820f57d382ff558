"""`random_resized_crop` for a whole column of JPEGs, in one call that gives up the GIL once."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline import _image
from feedline.image.augment import draw_box, random_resized_crop
from feedline.image.geometry import as_method, as_size
from feedline.image.source import ImageError, TurboJpeg, dct_reduction
from feedline.stages.columnwise.calls import ChunkNeedsRows, stands_in_for
from feedline.stages.columnwise.column import Column, NeedsRows, encoded_rows, generators_of


@stands_in_for(random_resized_crop)
def _crop_all(image: Any, size: Any, rng: Any, **given: Any) -> Column:
    options = {**(random_resized_crop.__kwdefaults__ or {}), **given}
    scale, ratio, method, antialias, flip = map(options.pop, ("scale", "ratio", "method", "antialias", "flip"))
    if options or not _image.HAS_JPEG:
        raise NeedsRows
    files, size, method = encoded_rows(image), as_size(size), as_method("bilinear" if method is None else method)
    try:
        jpegs = list(map(TurboJpeg, files))
        if any(jpeg.channels not in (1, 3) for jpeg in jpegs):
            raise ChunkNeedsRows
        crops = []
        for jpeg, own in zip(jpegs, generators_of(rng)):
            box = draw_box(jpeg.size, scale, ratio, own)
            crops.append((box, dct_reduction(box, size, method), bool(flip) and own.random() < 0.5))
        out = np.empty((len(files), *size, 3), np.uint8)
        _image.resize_jpegs(files, list(out), crops, method, bool(antialias))
    except (ImageError, _image.JpegError):
        raise ChunkNeedsRows from None
    return Column(out)
