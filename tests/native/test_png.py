"""The shorter ways to pixels that Pillow would otherwise copy out."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.codecs import ImageFile
from feedline.codecs.png import stored_pixels
from feedline.errors import ImageError


def chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(height, width, channels, *chunks):
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + b"".join(chunks) + chunk(b"IEND")


def random_rows(height, width, channels, most=256):
    """Any bytes are valid after a row's filter type."""
    rng = np.random.default_rng([height, width, most])
    rows = rng.integers(0, most, (height, 1 + width * channels), np.uint8)
    rows[:, 0] = rng.integers(0, 5, height)
    return rows


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("width", [1, 2, 37])
@pytest.mark.parametrize("most", [2, 256], ids=["ties", "noise"])
def test_every_filter_gives_pillows_pixels(simd_level, channels, width, most):
    for first_filter in range(5):
        rows = random_rows(60, width, channels, most)
        rows[0, 0] = first_filter
        packed = zlib.compress(rows.tobytes())
        parts = [chunk(b"IDAT", part) for part in (packed[:7], b"", packed[7:])]
        data = png(
            60, width, channels, chunk(b"gAMA", b"\0\0\1\0"), *parts, chunk(b"tEXt", b"a\0b")
        )
        expected = np.atleast_3d(pillow(data))
        np.testing.assert_array_equal(stored_pixels(data, 60, width, channels), expected)


def test_a_damaged_png_reads_as_in_pillow_or_is_refused_as_there():
    rows = random_rows(9, 7, 3).tobytes()
    packed = zlib.compress(rows)
    sound = png(9, 7, 3, chunk(b"IDAT", packed))
    streams = [rows[:-22], rows[:-1], rows + bytes(1 << 20), b"\5" + rows[1:]]
    files = [png(9, 7, 3, chunk(b"IDAT", zlib.compress(stream))) for stream in streams]
    files += [png(9, 7, 3, chunk(b"IDAT", packed[:9]), chunk(b"tIME"), chunk(b"IDAT", packed[9:]))]
    files += [sound[:length] for length in range(41, len(sound), 3)]
    files += [sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :] for at in range(41, len(sound))]
    refused = 0
    for data in files:
        try:
            expected = pillow(data)
        except (OSError, SyntaxError):
            refused += 1
            with pytest.raises(ImageError):
                ImageFile(data).raster()
        else:
            np.testing.assert_array_equal(ImageFile(data).raster().pixels, expected)
    assert 0 < refused < len(files)


def test_a_tag_after_the_pixels_is_found():
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = chunk(b"IDAT", zlib.compress(random_rows(4, 5, 3).tobytes()))
    assert ImageFile(png(4, 5, 3, pixels)).orientation() == 1
    assert ImageFile(png(4, 5, 3, pixels, chunk(b"eXIf", exif.tobytes()[6:]))).orientation() == 6


@pytest.mark.parametrize("options", [{"format": "PNG"}, {"format": "JPEG", "keep_rgb": True}])
@pytest.mark.parametrize("width", [31, 32, 77])
def test_pixels_of_four_bytes_reach_a_program(simd_level, options, width):
    file = io.BytesIO()
    noise = np.random.default_rng(width).integers(0, 256, (20, width, 3), np.uint8)
    Image.fromarray(noise).save(file, **options)
    expected = pillow(file.getvalue())
    np.testing.assert_array_equal(fl.Pipeline(fl.Decode())(file.getvalue()), expected)
    crop = fl.Pipeline(fl.Decode(), fl.CenterCrop((10, width - 6)))
    np.testing.assert_array_equal(crop(file.getvalue()), expected[5:15, 3:-3])
