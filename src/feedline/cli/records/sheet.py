"""Draws the images in some records side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator

from PIL import Image, ImageDraw, ImageFont

from feedline import image
from feedline.cli.records.values import as_picture
from feedline.formats.example.schema import list_record
from feedline.storage.publishing import publishing

MAX_IMAGES = 1024
_CELL, _GAP, _LINE = 160, 10, 14
_PAPER, _INK, _FAULT = "white", "#222222", "#b00020"


def find_images(records: list[bytes], first: int) -> Iterator[tuple[bytes, list[str]]]:
    """Each encoded image, with its caption: the record's number, and a label if the record has one."""
    for number, record in enumerate(records, first):
        listing = list_record(record)
        features = {**listing.features, **listing.feature_lists} if listing else {}
        strings = [("", record)] if listing is None else []
        labels = []
        for key, feature in features.items():
            for values in feature.steps:
                if values is not None and values.dtype == object:
                    strings += [(key, value) for value in values]
            named = any(word in key.lower() for word in ("label", "class", "cls"))
            if named and feature.values is not None and len(feature.values) == 1:
                label = feature.values[0]
                labels.append(ascii(label[:40].decode(errors="replace")) if isinstance(label, bytes) else str(label))
        for key, value in strings:
            if picture := as_picture(value):
                facts = f"{picture.height}x{picture.width} {picture.format}"
                yield value, [f"#{number} {ascii(key[:40])[1:-1]}  {facts}", "  ".join(labels)]


def draw_sheet(images: list[tuple[bytes, list[str]]], path: str) -> None:
    """Writes a PNG. An image that does not decode is marked as such."""
    across = math.ceil(math.sqrt(len(images)))
    width, height = _CELL + _GAP, _CELL + 2 * _LINE + _GAP
    sheet = Image.new("RGB", (across * width + _GAP, math.ceil(len(images) / across) * height + _GAP), _PAPER)
    for index, (data, caption) in enumerate(images):
        sheet.paste(_cell(data, caption), (_GAP + index % across * width, _GAP + index // across * height))
    with publishing(path) as file:
        sheet.save(file, "PNG")


def _cell(data: bytes, caption: list[str]) -> Image.Image:
    cell = Image.new("RGB", (_CELL, _CELL + 2 * _LINE), _PAPER)
    pen, font = ImageDraw.Draw(cell), ImageFont.load_default(11)
    pen.rectangle((0, 0, _CELL - 1, _CELL - 1), "#eeeeee")
    try:
        picture = Image.fromarray(image.decode(data, 4))
    except image.ImageError:
        pen.text((_GAP, _CELL // 2), "does not decode", _FAULT, font)
    else:
        zoom = _CELL / max(picture.size)
        size = max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))
        picture = picture.resize(size, Image.Resampling.NEAREST if zoom > 2 else Image.Resampling.LANCZOS)
        cell.paste(picture, ((_CELL - size[0]) // 2, (_CELL - size[1]) // 2), picture)
    for line, text in enumerate(caption):
        pen.text((0, _CELL + 1 + line * _LINE), text, _INK, font)
    return cell
