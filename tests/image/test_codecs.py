import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from feedline import image
from tests.image.pictures import difference, needs_turbo, noise, pillow_decode, saved, scene

EOI = b"\xff\xd9"
JPEG = saved(noise(64, 80, 3), "JPEG", quality=95)
FILES = {
    "baseline": JPEG,
    "progressive": saved(noise(64, 80, 3), "JPEG", progressive=True),
    "restarts": saved(noise(64, 80, 3), "JPEG", restart_marker_blocks=2),
    "grey": saved(noise(64, 80), "JPEG"),
    "cmyk": saved(Image.fromarray(scene(64, 80)).convert("CMYK"), "JPEG"),
    "png": saved(noise(64, 80, 3), "PNG"),
    "alpha": saved(noise(64, 80, 4), "PNG"),
    "grey-alpha": saved(noise(64, 80, 2), "PNG"),
    "palette": saved(Image.fromarray(scene(64, 80)).quantize(16), "PNG"),
    "one-bit": saved(noise(64, 80) > 127, "PNG"),
    "webp": saved(scene(64, 80), "WEBP"),
    "gif": saved(noise(64, 80, 3), "GIF"),
    "bmp": saved(noise(64, 80, 3), "BMP"),
}
STORED_CHANNELS = {"grey": 1, "cmyk": 4, "alpha": 4, "grey-alpha": 2, "palette": 1, "one-bit": 1, "gif": 1}
each_file = pytest.mark.parametrize("kind", FILES)


def test_the_backend_is_named(backend):
    assert image.jpeg_backend() == backend


@each_file
def test_decoding_agrees_with_pillow(backend, kind):
    data = FILES[kind]
    assert difference(image.decode(data), pillow_decode(data)) == 0
    assert difference(image.decode(data, 4), pillow_decode(data, "RGBA")) == 0
    assert image.decode(data, 1).shape == (64, 80, 1)
    assert image.shape(data) == image.decode(data, 0).shape == (64, 80, STORED_CHANNELS.get(kind, 3))
    assert image.decode(data).flags.writeable


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
def test_one_channel_is_luma(backend, file_format):
    data = saved(scene(64, 80) // 2 + 64, file_format)
    assert difference(image.decode(data, 1)[..., 0], pillow_decode(data, "L")) <= 1


@pytest.mark.filterwarnings("error")
def test_a_palette_gives_indices_colours_or_alpha():
    picture = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    picture.putpalette([9, 8, 7, 6, 5, 4, 3, 2, 1])
    data = saved(picture, "PNG", transparency=bytes([0, 128, 255]))
    assert image.decode(data, 0).tolist() == [[[0], [1], [2]]]
    assert image.decode(data).tolist() == [[[9, 8, 7], [6, 5, 4], [3, 2, 1]]]
    assert image.decode(data, 4)[0, :, 3].tolist() == [0, 128, 255]


def png(height, width, depth, colour_type, rows):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(("colour_type", "stored"), [(0, 1), (4, 2), (2, 3), (6, 4)])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_scaled(colour_type, stored, channels):
    row = np.repeat([0, 300, 0x8080, 0xFFFF], stored).astype(">u2").tobytes()
    pixels = image.decode(png(1, 4, 16, colour_type, b"\0" + row), channels)
    assert pixels.dtype == np.uint8
    assert pixels[0, :, 0].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize(("colour_type", "order"), [(0, [0]), (4, [0, 0, 0, 1]), (2, [0, 1, 2]), (6, [0, 1, 2, 3])])
def test_sixteen_bits_are_kept_as_stored(colour_type, order):
    labels = np.random.default_rng(0).integers(2**16, size=(1, 9, max(order) + 1), dtype=np.uint16)
    data = png(1, 9, 16, colour_type, b"\0" + labels.astype(">u2").tobytes())
    pixels = image.decode(data, 0)
    assert (
        pixels.dtype == np.uint16 and np.array_equal(pixels, labels[..., order]) and pixels.shape == image.shape(data)
    )
    assert np.array_equal(image.decode_and_crop(data, (0, 2, 1, 3), 0), pixels[:, 2:5])
    assert np.array_equal(image.decode(image.encode_png(labels[..., 0]), 0), labels[..., :1])


def test_a_gif_gives_its_first_frame():
    red, blue = Image.new("RGB", (2, 1), "red"), Image.new("RGB", (2, 1), "blue")
    assert image.decode(saved(red, "GIF", save_all=True, append_images=[blue])).tolist() == [[[255, 0, 0]] * 2]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_turns_the_picture_only_on_request(backend, file_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(scene(10, 14), file_format, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert difference(image.decode(data, apply_exif=True), upright) == 0
    assert difference(image.decode(data), pillow_decode(data)) == 0


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 2), st.booleans(), st.integers(0, 3), st.data())
def test_a_region_equals_the_crop_of_the_whole(backend, height, width, subsampling, progressive, restarts, data):
    jpeg = saved(
        noise(height, width, 3),
        "JPEG",
        subsampling=subsampling,
        progressive=progressive,
        restart_marker_blocks=restarts,
    )
    channels = data.draw(st.sampled_from([3, 1, 4]))
    y, x = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    rows, columns = data.draw(st.integers(1, height - y)), data.draw(st.integers(1, width - x))
    region = image.decode_and_crop(jpeg, (y, x, rows, columns), channels)
    assert difference(region, image.decode(jpeg, channels)[y : y + rows, x : x + columns]) == 0


@pytest.mark.parametrize("box", [(-1, 0, 5, 5), (0, 0, 0, 5), (60, 0, 5, 5), (0, 76, 5, 5), (0, 0, 2**40, 1)])
def test_a_region_outside_the_image_is_refused(box):
    with pytest.raises(ValueError, match=r"outside the image.*\(64, 80\)"):
        image.decode_and_crop(JPEG, box)


@each_file
def test_a_cut_file_raises_even_if_the_region_lies_above_the_cut(backend, kind):
    data = FILES[kind]
    for length in [*range(30), *range(30, len(data) - 30, len(data) // 25)]:
        with pytest.raises(image.ImageError, match="ignore_errors"):
            image.decode_and_crop(data[:length], (0, 0, 2, 2))
        with pytest.raises(image.ImageError):
            image.resize(data[:length], (8, 8))


@pytest.mark.parametrize("kind", ["baseline", "restarts", "grey", "cmyk"])
def test_a_cut_jpeg_with_its_end_marker_put_back_is_not_painted_grey(backend, kind):
    with pytest.raises(image.ImageError):
        image.decode(FILES[kind][: len(FILES[kind]) * 3 // 4] + EOI)


@needs_turbo
@pytest.mark.parametrize(
    "data",
    [FILES["progressive"][:800] + EOI, JPEG[:2000] + JPEG[5000:], JPEG[:3000] + JPEG[2000:]],
    ids=["progressive", "lost", "repeated"],
)
def test_a_scan_of_the_wrong_length_raises(data):
    with pytest.raises(image.ImageError, match="Corrupt JPEG data"):
        image.decode(data)


def test_a_png_with_a_changed_byte_raises():
    data = bytearray(FILES["png"])
    data[-40] ^= 1
    with pytest.raises(image.ImageError, match="checksum"):
        image.decode(data)


@pytest.mark.parametrize(
    "data",
    [JPEG + b"trailer" * 99, JPEG + FILES["grey"], JPEG[:-2] + bytes(9) + EOI, JPEG[:20] + bytes(99) + JPEG[20:]],
    ids=["trailer", "second-image", "padded-scan", "padded-header"],
)
def test_harmless_extra_bytes_are_passed_over(backend, data):
    assert difference(image.decode(data), pillow_decode(JPEG)) == 0


@pytest.mark.filterwarnings("ignore")
@each_file
def test_random_damage_gives_a_picture_or_an_image_error(backend, kind):
    rng = np.random.default_rng(0)
    for _ in range(40):
        data = bytearray(FILES[kind])
        data[rng.integers(rng.choice([200, len(data)]))] ^= 1 << rng.integers(8)
        try:
            assert image.random_resized_crop(data, (9, 9), rng).shape == (9, 9, 3)
        except image.ImageError as error:
            assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_586, 60_000])
def test_a_header_past_the_pixel_limit_is_refused(backend, side):
    at = JPEG.index(b"\xff\xc0") + 5
    for data in JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :], png(side, side, 8, 2, b"\0"):
        with pytest.raises(image.ImageError, match="limit of"):
            image.decode_and_crop(data, (0, 0, 1, 1))


@needs_turbo
def test_a_jpeg_past_the_scan_limit_is_refused():
    data = FILES["progressive"]
    start = data.index(b"\xff\xda")
    end = data.index(b"\xff\xc4", start)
    whole_dc_scan = data[start : start + 13] + b"\0" + data[start + 14 : end]
    with pytest.raises(image.ImageError, match="limit of 100 scans"):
        image.decode(data[:start] + whole_dc_scan * 101 + EOI)


def test_wrong_arguments_are_explained():
    with pytest.raises(TypeError, match="read_file"):
        image.resize("cat.jpg", 8)
    with pytest.raises(TypeError, match="before batch"):
        image.decode(np.array([JPEG, JPEG], object))
    with pytest.raises(ValueError, match="channels is"):
        image.decode(JPEG, 2)
    with pytest.raises(image.ImageError, match="no whole JPEG, PNG"):
        image.decode(saved(scene(4, 4), "TIFF"))
    with pytest.raises(ValueError, match="float64"):
        image.encode_png(np.zeros((4, 4, 3)))
    with pytest.raises(ValueError, match="channels in"):
        image.encode_jpeg(noise(4, 4, 4))
    with pytest.raises(ValueError, match="quality"):
        image.encode_jpeg(noise(4, 4, 3), 101)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_round_trip(channels):
    pixels = noise(5, 7, channels)[:, ::-1]
    assert difference(image.decode(memoryview(image.encode_png(pixels)), 0), pixels) == 0


def test_jpeg_round_trip(backend):
    pixels = scene(64, 80)
    assert difference(image.decode(image.encode_jpeg(pixels, 100, chroma_downsampling=False)), pixels) <= 4
    assert len(image.encode_jpeg(pixels, 20)) < len(image.encode_jpeg(pixels))
    assert Image.open(io.BytesIO(image.encode_jpeg(pixels, progressive=True))).info["progressive"]


@pytest.mark.filterwarnings("ignore:Palette images")
def test_images_from_other_projects(backend, corpus):
    paths = sorted((corpus / "images").iterdir())
    assert paths
    for data in (path.read_bytes() for path in paths):
        assert difference(image.decode(data), pillow_decode(data)) == 0
        assert image.decode(data, 0).shape == image.shape(data)
        assert image.random_resized_crop(data, (16, 16), np.random.default_rng(0)).shape == (16, 16, 3)


@pytest.mark.interop
@pytest.mark.parametrize("kind", ["baseline", "progressive", "grey", "alpha", "palette", "bmp"])
def test_decoding_agrees_with_tensorflow(tf, kind):
    data = FILES[kind]
    jpeg = data.startswith(b"\xff\xd8")
    expected = tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE") if jpeg else tf.io.decode_image(data, 3)
    assert difference(image.decode(data), expected.numpy()) == 0
