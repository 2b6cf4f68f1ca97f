"""The core's PNG decoder, and the shorter way to pixels that Pillow would otherwise copy out."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
from native.png_files import FORMS, png, random_rows
from PIL import Image

import feedline as fl
from feedline import _native
from feedline.codecs import ImageFile
from feedline.errors import ImageError, SampleError

RGB = (2, 8)


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def on_white(data):
    image = Image.open(io.BytesIO(data)).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image).convert("RGB"))


def pixels_chunk(rows):
    return b"IDAT", zlib.compress(bytes(rows))


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("most", [2, 256], ids=["ties", "noise"])
def test_every_filter_gives_the_stored_values(simd_level, form, most):
    for first_filter, width in enumerate([1, 2, 37, 8, 9]):
        rows = random_rows(60, width, form, most)
        rows[0, 0] = first_filter
        packed = zlib.compress(rows.tobytes())
        parts = [(b"IDAT", part) for part in (packed[:7], b"", packed[7:])]
        data = png(60, width, form, (b"gAMA", b"\0\0\1\0"), *parts, (b"tEXt", b"a\0b"))
        assert (stored := _native.core.decode_png(data, False)) is not None
        if form[1] == 16:  # Pillow drops the lower bytes.
            stored, expected = ImageFile(data).raster().pixels, imagecodecs.png_decode(data)
        else:
            expected = pillow(data)
        np.testing.assert_array_equal(stored, np.atleast_3d(expected))


@pytest.mark.parametrize("form", [form for form in FORMS if form[1] <= 8], ids=str)
def test_crops_equal_pillows_and_never_reach_it(simd_level, form):
    data = png(45, 70, form, pixels_chunk(random_rows(45, 70, form)))
    expected = on_white(data)
    for size in [(1, 2), (15, 6), (31, 40), (45, 70)]:
        pipeline = fl.Pipeline(fl.Decode(), fl.CenterCrop(size))
        with fl.Loader(fl.from_sequence([data]), pipeline, batch_size=1) as loader:
            [batch] = loader
            assert loader.stats()["slow_path_share"] == 0
        np.testing.assert_array_equal(batch["image"][0], fl.Pipeline(fl.CenterCrop(size))(expected))


@pytest.mark.parametrize("channels", [2, 4])
def test_every_level_is_blended_with_every_alpha_as_in_pillow(simd_level, channels):
    level, alpha = np.indices((256, 256), np.uint8)
    data = imagecodecs.png_encode(np.dstack([level] * (channels - 1) + [alpha]))
    np.testing.assert_array_equal(fl.Pipeline(fl.Decode())(data), on_white(data))


def test_damage_is_noticed_although_inflating_stops_at_the_crop():
    data = bytearray(png(200, 20, RGB, pixels_chunk(random_rows(200, 20, RGB))))
    data[1000] ^= 1  # In a stored block, so that only the checksums can tell.
    with pytest.raises(SampleError, match="damaged"):
        fl.Pipeline(fl.Decode(), fl.CenterCrop(10))(bytes(data))


def test_a_damaged_png_reads_as_in_pillow_or_is_refused_as_there():
    rows = random_rows(9, 7, RGB).tobytes()
    packed = zlib.compress(rows)
    sound = png(9, 7, RGB, (b"IDAT", packed))
    streams = [rows[:-22], rows[:-1], rows + bytes(1 << 20), b"\5" + rows[1:]]
    files = [png(9, 7, RGB, pixels_chunk(stream)) for stream in streams]
    files += [png(9, 7, RGB, (b"IDAT", packed[:9]), (b"tIME", b""), (b"IDAT", packed[9:]))]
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
    pixels = pixels_chunk(random_rows(4, 5, RGB))
    assert ImageFile(png(4, 5, RGB, pixels)).orientation() == 1
    turned = png(4, 5, RGB, pixels, (b"eXIf", exif.tobytes()[6:]))
    assert fl.Pipeline(fl.Decode())(turned).shape == (5, 4, 3)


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
