"""`tf.image`, but for its random operations."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.tf.harness import fails, near

NOISE = np.random.default_rng(0).integers(0, 256, (23, 31, 4), np.uint8)
RGB = NOISE[..., :3].copy()
REAL = RGB / np.float32(255)
BATCH = np.stack([REAL, REAL[::-1] / 2])
DEEP = np.random.default_rng(1).integers(0, 2**16, (5, 7, 4), np.uint16)
SMOOTH = np.asarray(Image.fromarray(RGB[:5, :7]).resize((70, 50), Image.BICUBIC))
METHODS = "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic"
SIZES = [(7, 9), (50, 41), (23, 31), (1, 1), (11, 64)]


def saved(pixels, kind, mode=None, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def deep_png(channels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in DEEP[..., :channels])
    header = struct.pack(">IIBBBBB", 7, 5, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


JPEG, GREY_JPEG, CMYK = (saved(SMOOTH, "JPEG", mode, quality=90) for mode in ("RGB", "L", "CMYK"))
PNGS = {mode: saved(NOISE, "PNG", mode) for mode in ("L", "LA", "RGB", "RGBA")}
PNGS |= {"P": saved(RGB, "PNG", "P"), "clear": saved(RGB, "PNG", "P", transparency=0)}
GIF = saved(RGB, "GIF", save_all=True, append_images=[Image.fromarray(RGB[::-1])])
EXACT = "dct_method='INTEGER_ACCURATE'"

CASES = [
    "tf.image.flip_left_right(np.arange(105).reshape(3, 7, 5)), tf.image.resize(np.ones((3, 7, 5)), [2, 2])",
    *(
        near(f"[tf.image.resize(RGB, size, '{method}', antialias={antialias}) for size in SIZES]", 2e-3)
        for method in METHODS.split()
        for antialias in (False, True)
    ),
    near("[tf.image.resize(x, size) for size in SIZES for x in (RGB, BATCH, NOISE, RGB[:, ::2, :1], DEEP)]"),
    near("tf.image.resize(np.dstack([REAL, REAL]).astype(float), [9, 40], tf.image.ResizeMethod.LANCZOS3)", 1e-5),
    *(
        near(f"[{name}(BATCH, size, {grid}) for size in SIZES]", 1e-5)
        for name in (
            "tf.compat.v1.image.resize_bilinear",
            "tf.compat.v1.image.resize_bicubic",
            "tf.compat.v1.image.resize_nearest_neighbor",
        )
        for grid in ("False", "align_corners=True", "half_pixel_centers=True")
    ),
    near("[tf.compat.v1.image.resize_images(RGB, size, method) for size in SIZES for method in range(4)]", 2e-3),
    "tf.compat.v1.image.resize(RGB, [9, 9], tf.compat.v1.image.ResizeMethod.BILINEAR, False, True)",
    near("tf.compat.v1.image.resize_area(BATCH, [9, 9])", 1e-5),
    "[tf.image.resize(RGB, size, preserve_aspect_ratio=True) for size in SIZES]",
    "[tf.image.resize_with_pad(x, *size) for size in [(7, 9), (50, 41), (11, 64)] for x in (RGB, BATCH)]",
    "[tf.image.resize_with_crop_or_pad(x, *size) for size in SIZES for x in (RGB, BATCH)]",
    *(
        fails(f"tf.image.resize({call})")
        for call in ("RGB[0], [2, 2]", "RGB, [0, 2]", "RGB, [2.0, 2.0]", "RGB, [2, 2], 'x'")
    ),
    "tf.image.pad_to_bounding_box(RGB, 1, 2, 30, 33), tf.image.crop_to_bounding_box(BATCH, 1, 2, 3, 4)",
    fails("tf.image.pad_to_bounding_box(RGB, 1, 0, 23, 31)"),
    fails("tf.image.crop_to_bounding_box(RGB, 1, 0, 23, 31)"),
    "[tf.image.central_crop(x, share) for share in (0.3, 0.875, 1.0) for x in (RGB, BATCH)]",
    *(
        near(f"tf.image.crop_and_resize(BATCH, [[0.1, 0.2, 0.7, 1.2], [0.9, 0, 0, 0.5]], [1, 0], {rest})", 1e-5)
        for rest in ("[5, 6]", "[1, 4], 'nearest', 7")
    ),
    "[(tf.image.flip_left_right(x), tf.image.flip_up_down(x), tf.image.transpose(x)) for x in (RGB, BATCH)]",
    "tf.image.rot90(RGB), tf.image.rot90(BATCH, tf.constant(3)), tf.image.rot90(RGB, -2)",
    *(
        f"[tf.image.convert_image_dtype({x}, t) for t in 'uint8 int8 uint16 int16 float16 float32 float64'.split()]"
        for x in ("RGB", "REAL", "DEEP // 2")
    ),
    "tf.image.convert_image_dtype(REAL * 3 - 1, tf.uint8, True), tf.image.convert_image_dtype(RGB, tf.int32)",
    near("tf.image.rgb_to_grayscale(RGB), tf.image.grayscale_to_rgb(tf.constant(RGB[..., :1]))", 1),
    near("tf.image.rgb_to_grayscale(BATCH), tf.image.rgb_to_hsv(BATCH), tf.image.hsv_to_rgb(BATCH)", 1e-6),
    fails("tf.image.grayscale_to_rgb(tf.constant(RGB))"),
    *(
        near(f"[{name}({x}, amount) for amount in {amounts}]", tolerance)
        for name, amounts in {
            "tf.image.adjust_brightness": (-0.3, 0.2),
            "tf.image.adjust_contrast": (0.5, 1.7),
            "tf.image.adjust_saturation": (0.0, 0.5, 1.7),
            "tf.image.adjust_hue": (-0.4, 0.1),
            "tf.image.adjust_gamma": (0.5, 2),
        }.items()
        for x, tolerance in (("RGB", 1), ("BATCH", 1e-5), ("REAL * 255", 1e-2))
    ),
    near("tf.image.adjust_saturation(REAL - 0.3, 0.8), tf.image.adjust_hue(REAL - 0.3, 0.2)", 1e-5),
    near("[tf.image.per_image_standardization(x) for x in (RGB, BATCH, RGB * 0)]", 1e-5),
    f"[tf.image.decode_jpeg(data, channels, {EXACT}) for data in (JPEG, GREY_JPEG) for channels in (0, 1, 3)]",
    f"[tf.image.decode_jpeg(JPEG, ratio=ratio, {EXACT}) for ratio in (2, 4, 8)]",
    # TensorFlow's last column can differ from that of its own whole image.
    f"[tf.image.decode_and_crop_jpeg(JPEG, [3, 17, 20, 31], channels, {EXACT})[:, :-1] for channels in (0, 1, 3)]",
    near("tf.image.decode_jpeg(JPEG), tf.image.decode_png(JPEG, 3), tf.image.decode_image(JPEG)", 6),
    near(f"tf.image.decode_jpeg(CMYK, {EXACT})", 1),
    fails("tf.image.decode_and_crop_jpeg(JPEG, [40, 0, 20, 5], 3)"),
    *(fails(f"tf.image.decode_jpeg({data})") for data in ("JPEG[:-300]", "b'<html>'", "b''", "[JPEG]")),
    "tf.image.extract_jpeg_shape(JPEG), tf.image.extract_jpeg_shape(GREY_JPEG, tf.int64), tf.image.is_jpeg(GIF)",
    *(f"[tf.image.decode_png(PNGS['{mode}'], channels) for channels in (0, 1, 3, 4)]" for mode in PNGS),
    "[tf.image.decode_png(saved(RGB, 'PNG', '1'), channels) for channels in (0, 1, 3)]",
    *(
        near(f"[tf.image.decode_png(deep_png({stored}), n, t) for n in (0, 1, 3, 4) for t in ('uint8', 'uint16')]", 1)
        for stored in (1, 2, 3, 4)
    ),
    "tf.image.decode_png(PNGS['RGB'], dtype=tf.uint16), tf.image.decode_jpeg(PNGS['RGBA'], 3)",
    "tf.image.decode_image(PNGS['LA'], dtype=tf.float32), tf.image.decode_image(deep_png(1), dtype=tf.float32)",
    "tf.image.decode_gif(GIF), tf.image.decode_image(GIF), tf.image.decode_image(GIF, 3, expand_animations=False)",
    "tf.image.decode_bmp(saved(RGB, 'BMP')), tf.image.decode_image(saved(RGB[..., 0], 'BMP'))",
    "[tf.image.decode_png(tf.image.encode_png(x), dtype=x.dtype) for x in (NOISE, RGB[..., :1], DEEP[..., :1])]",
    "tf.image.decode_png(tf.image.encode_png(np.stack([RGB, RGB]))[1])",
    f"[tf.image.decode_jpeg(tf.image.encode_jpeg(x, quality=80), {EXACT}) for x in (SMOOTH, SMOOTH[..., :1])]",
    f"tf.image.adjust_jpeg_quality(SMOOTH, 50, {EXACT})",
]
